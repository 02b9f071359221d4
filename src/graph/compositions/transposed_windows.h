// Windows that write instead of read: input position m and tap k add to position m * stride + k * dilation.
//
// The pads are cut from the full result, and a negative one extends it.
#pragma once

#include <optional>

#include "graph/compositions/windows.h"

namespace tilecast::compose {

// x is [N, C, spatial...], the weights are [C, O / groups, kernel...], and the bias is [O].
Value conv_transpose(const Value& x, const Value& weights, const std::optional<Value>& bias, const Sliding& sliding,
                     int64_t groups);
// Sums blocks [N, C, kernel..., spatial...] into an image.
Value overlap_add(const Value& blocks, const Sliding& sliding);

}  // namespace tilecast::compose
