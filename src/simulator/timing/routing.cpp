#include "simulator/timing/routing.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/error.h"

namespace tilecast::timing {
namespace {

// Beyond it, all tokens choose alike.
constexpr double kMaxSkew = 16;

}  // namespace

DrawnRouting::DrawnRouting(const RoutingDraw& draw) : draw_(draw), random_(draw.seed) {
  if (!(draw.skew >= 0 && draw.skew <= kMaxSkew)) {
    fail(ErrorKind::Input, "the routing's skew is {}, but must be from 0 (uniform) to {}", draw.skew, kMaxSkew);
  }
}

// The standard's distributions differ between libraries, and its engines do not.
double DrawnRouting::uniform() { return static_cast<double>((random_() >> 11) + 1) * 0x1p-53; }

std::vector<double> DrawnRouting::popularities(int64_t experts) {
  std::vector<double> result;
  for (int64_t expert = 0; expert < experts; ++expert) {
    result.push_back(std::pow(static_cast<double>(expert + 1), -draw_.skew));
    std::swap(result.back(), result[random_() % result.size()]);
  }
  return result;
}

// Each token picks the experts that win a race, in which a popular one tends to be faster.
const std::vector<int64_t>& DrawnRouting::sizes(const ControlProgram::Routing& routing) {
  const auto [entry, is_new] = sizes_.try_emplace(routing.choice, routing.experts);
  std::vector<int64_t>& sizes = entry->second;
  if (!is_new) return sizes;
  const std::vector<double> speeds = popularities(routing.experts);
  std::vector<std::pair<double, size_t>> race(sizes.size());
  for (int64_t token = 0; token < routing.tokens; ++token) {
    for (size_t expert = 0; expert < race.size(); ++expert)
      race[expert] = {-std::log(uniform()) / speeds[expert], expert};
    std::ranges::nth_element(race, race.begin() + routing.picks);
    for (int64_t place = 0; place < routing.picks; ++place) ++sizes[race[place].second];
  }
  ++draws_;
  experts_ += routing.experts;
  chosen_experts_ += routing.experts - std::ranges::count(sizes, 0);
  return sizes;
}

std::optional<std::string> DrawnRouting::assumption() const {
  if (draws_ == 0) return std::nullopt;
  const auto mean = [&](int64_t total) { return static_cast<double>(total) / static_cast<double>(draws_); };
  return fmt::format(
      "The routing of tokens to experts depends on data: drawn {} with seed {}, so that a layer reads {:.4g} of its "
      "{:.4g} experts on average.",
      draw_.skew == 0 ? "uniformly" : fmt::format("by Zipf's law with skew {} and", draw_.skew), draw_.seed,
      mean(chosen_experts_), mean(experts_));
}

}  // namespace tilecast::timing
