// Rounds a group of weights to four bits, as (code - zero_point) * scale.
#pragma once

#include <cstdint>
#include <span>

namespace tilecast {

struct GroupFit {
  float scale = 1;
  int8_t zero_point = 0;
};

// Replaces the weights, which must be finite, by their codes from -8 to 7.
GroupFit fit_group(std::span<float> weights);

}  // namespace tilecast
