#include "target/spelling.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

namespace tilecast {
namespace {

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t at = 1; at < row.size(); ++at) {
      const size_t best = std::min({diagonal + (letter == to[at - 1] ? 0 : 1), row[at] + 1, row[at - 1] + 1});
      diagonal = std::exchange(row[at], best);
    }
  }
  return row.back();
}

}  // namespace

std::string suggestion(std::string_view word, std::span<const std::string> choices) {
  const std::string wanted = lower_case(word);
  const std::string* best = nullptr;
  size_t best_distance = std::max<size_t>(2, wanted.size() / 3) + 1;
  for (const std::string& choice : choices) {
    const std::string known = lower_case(choice);
    const bool part = wanted.size() > 3 && known.find(wanted) != std::string::npos;
    const size_t distance = std::min(edit_distance(wanted, known), part ? 2 : SIZE_MAX);
    if (distance >= best_distance) continue;
    best = &choice;
    best_distance = distance;
  }
  return best == nullptr ? "" : fmt::format(" Did you mean '{}'?", *best);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

}  // namespace tilecast
