// Affine quantisation. The scale and the zero point broadcast with x.
#pragma once

#include "graph/value.h"

namespace tilecast::compose {

// Rounds ties to even, and saturates to the zero point's format.
Value quantise(const Value& x, const Value& scale, const Value& zero_point);
// x minus its zero point, as I32.
Value centre(const Value& x, const Value& zero_point);
// In the scale's format.
Value dequantise(const Value& x, const Value& scale, const Value& zero_point);
// Shapes a scale or a zero point to broadcast with x: one for all, one for each index of the axis, or one for each
// block along it (if `block` is not 0).
Value spread_parameter(const Value& parameter, const Value& x, int64_t axis, int64_t block);

}  // namespace tilecast::compose
