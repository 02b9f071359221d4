#include "compiler/flow/sections.h"

#include <algorithm>

#include "isa/cost.h"

namespace tilecast {
namespace {

// A barrier loses what would have been fetched during one layer's last exchange, and a few microseconds. So a section
// has this many periods, or down to two if that would be more to plan than so many marks on one chiplet.
constexpr size_t kLeastPeriods = 6;
constexpr size_t kAmpleMarks = 900;
constexpr double kLeastSectionNs = 500'000;
constexpr size_t kLongestPeriod = 512;

struct Repetition {
  size_t first = 0;
  size_t period = 1;
  size_t periods = 0;
};

// Of those around the middle mark, the one that covers the most.
Repetition longest_repetition(const std::vector<Mark>& marks) {
  Repetition best;
  const size_t middle = marks.size() / 2;
  for (size_t period = 1; period <= std::min(kLongestPeriod, marks.size() / 4); ++period) {
    const auto repeats = [&](size_t at) { return marks[at].kind == marks[at + period].kind; };
    size_t first = middle;
    size_t end = middle;
    while (first > 0 && repeats(first - 1)) --first;
    while (end + period < marks.size() && repeats(end)) ++end;
    const size_t periods = (end - first) / period + 1;
    if (periods > 1 && periods * period > best.periods * best.period) best = {first, period, periods};
  }
  return best;
}

// The periods in a section that leave the fewest to plan: one section's, and those left over.
size_t periods_per_section(size_t periods, size_t least) {
  size_t best = least;
  for (size_t each = least; each < 2 * least && 2 * each <= periods; ++each) {
    if (each + periods % each < best + periods % best) best = each;
  }
  return best;
}

// The fewest periods that a section should have, or 0 if the graph is best left whole.
size_t least_periods(const std::vector<Mark>& marks, const Repetition& repetition, const Target& target,
                     int32_t devices) {
  const auto chiplets = static_cast<size_t>(target.chiplets * devices);
  const double dram_bytes_per_ns = bytes_per_ns(target, LinkKind::Dram) * real(target.chiplets * devices);
  const auto [first, period, periods] = repetition;
  double period_ns = 0;
  for (size_t at = 0; periods > 0 && at < period; ++at) period_ns += marks[first + at].weight_bytes / dram_bytes_per_ns;
  if (period_ns * real(static_cast<int64_t>(periods)) < 2 * kLeastSectionNs) return 0;
  const size_t least = std::max(std::clamp<size_t>(kAmpleMarks / (period * chiplets), 2, kLeastPeriods),
                                static_cast<size_t>(kLeastSectionNs / period_ns) + 1);
  // Cuts fall inside periods, so the sections have one fewer among them.
  return periods - 1 < 2 * least ? 0 : least;
}

}  // namespace

size_t marks_per_section(const std::vector<Mark>& marks, const Target& target, int32_t devices) {
  const Repetition repetition = longest_repetition(marks);
  return least_periods(marks, repetition, target, devices) * repetition.period;
}

std::vector<size_t> find_cuts(const Graph& graph, const Target& target, int32_t devices) {
  const std::vector<bool> remade = find_remade(graph);
  const std::vector<Mark> marks = find_marks(graph, remade);
  const Repetition repetition = longest_repetition(marks);
  const size_t least = least_periods(marks, repetition, target, devices);
  if (least == 0) return {};
  const auto [first, period, periods] = repetition;
  const size_t usable = periods - 1;
  const size_t step = periods_per_section(usable, least);
  const std::vector<double> crossing = crossing_elements(graph, remade);
  std::vector<size_t> cuts;
  for (size_t at = 0; at <= usable; at += step) {
    const size_t mark = first + at * period;
    const auto begin = crossing.begin() + static_cast<int64_t>(marks[mark].reader) + 1;
    const auto end = crossing.begin() + static_cast<int64_t>(marks[mark + period - 1].reader) + 1;
    const auto narrowest = std::min_element(begin - 1, end);
    if (*narrowest == kNoCut) return {};
    cuts.push_back(narrowest - crossing.begin());
  }
  return cuts;
}

}  // namespace tilecast
