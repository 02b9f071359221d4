#include "compiler/quantise/fit_group.h"

#include <algorithm>
#include <array>

namespace tilecast {
namespace {

constexpr float kLeastCode = -8;
constexpr float kLargestCode = 7;
// Of the step that just spans the weights. A shorter one clips the extremes, and a longer one may lie better.
constexpr std::array kStretches = {1.0F, 0.9F, 0.95F, 1.06F};
// Adding this leaves a float no fraction. It is quicker than a call of nearbyint.
constexpr float kRounder = 0x1.8p23F;

float rounded(float value) { return (value + kRounder) - kRounder; }

struct Grid {
  float steps_per_unit = 1;
  float zero_point = 0;

  float code_of(float weight) const {
    return std::clamp(rounded(weight * steps_per_unit) + zero_point, kLeastCode, kLargestCode);
  }
};

}  // namespace

GroupFit fit_group(std::span<float> weights) {
  const auto [least, largest] = std::ranges::minmax(weights);
  const double low = std::min(least, 0.0F);
  const double high = std::max(largest, 0.0F);
  Grid best;
  double best_scale = 1;
  double best_gain = 0;
  for (const float stretch : kStretches) {
    // Smaller ranges have no reciprocal.
    const double steps_per_unit = (kLargestCode - kLeastCode) / (std::max(high - low, 0x1p-100) * stretch);
    const double middle = (kLeastCode + kLargestCode - (high + low) * steps_per_unit) / 2;
    const Grid grid{static_cast<float>(steps_per_unit), rounded(static_cast<float>(middle))};
    double products = 0;
    double squares = 0;
    for (const float weight : weights) {
      const double steps = grid.code_of(weight) - grid.zero_point;
      products += steps * weight;
      squares += steps * steps;
    }
    // With the least-squares scale, this is how much of the weights' own sum of squares the codes explain.
    const double gain = squares > 0 ? products * products / squares : 0;
    if (gain <= best_gain) continue;
    best = grid;
    best_scale = products / squares;
    best_gain = gain;
  }
  for (float& weight : weights) weight = best.code_of(weight);
  return {static_cast<float>(best_scale), static_cast<int8_t>(best.zero_point)};
}

}  // namespace tilecast
