// Convolutions and pools on [N, C, spatial...], as transposes around the channels-last primitives.
#pragma once

#include <optional>

#include "graph/value.h"

namespace tilecast::compose {

// One entry for each spatial axis.
struct Sliding {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads_before;
  Shape pads_after;
};

// Refuses weights whose last axes are not the kernel.
void check_kernel(const Value& weights, const Sliding& sliding);

// Weights are [O, C / groups, kernel...], and the bias is [O].
Value conv(const Value& x, const Value& weights, const std::optional<Value>& bias, const Sliding& sliding,
           int64_t groups);

// With `round_up`, a last window may reach past the padding, as long as it starts before the padding at the far end.
Value max_pool(const Value& x, const Sliding& sliding, bool round_up);
// Where each of those maxima first occurs in the flattened input, as I64. Spatial axes may be counted column-major.
Value max_pool_positions(const Value& x, const Value& maxima, const Sliding& sliding, bool column_major);
Value average_pool(const Value& x, const Sliding& sliding, bool round_up, bool count_padding);
Value lp_pool(const Value& x, const Sliding& sliding, bool round_up, double p);

}  // namespace tilecast::compose
