// Ops that the engines lack, as calls of host ops. Results whose size depends on data are bounded (graph/bounded.h).
#pragma once

#include <array>
#include <cstdint>

#include "graph/value.h"
#include "host_ops/interpolation.h"

namespace tilecast::compose {

// The values and their indices, in order. Of equal values the earlier comes first.
std::array<Value, 2> top_k(const Value& x, int64_t k, int64_t axis, bool largest);
// [rank, count]
Value non_zero(const Value& x);
// The slices along an axis for which the condition, a list that may be shorter, holds.
Value compress(const Value& x, const Value& condition, int64_t axis);
// The distinct slices along an axis, where each first occurs, which of them each slice is, and how often each occurs.
std::array<Value, 4> unique(const Value& x, int64_t axis, bool sorted);

// The inverses of gather_elements and gather_slices. With Arithmetic::Convert, updates replace and do not reduce.
Value scatter_elements(const Value& x, const Value& indices, const Value& updates, int64_t axis, Arithmetic reduction);
Value scatter_slices(const Value& x, const Value& indices, const Value& updates, Arithmetic reduction);

// [count, 3] of image, class and box, for boxes [images, n, 4] and scores [images, classes, n].
Value non_max_suppression(const Value& boxes, const Value& scores, int64_t most_per_class, const Value& max_overlap,
                          const Value& min_score, bool centred);
// With 0 samples, each bin takes about one per pixel.
Value roi_align(const Value& x, const Value& regions, const Value& images, const std::array<int64_t, 2>& bins,
                int64_t samples, double scale, bool half_pixel, bool maximum);

Value grid_sample(const Value& x, const Value& grid, GridInterpolation interpolation, GridPadding padding,
                  bool align_corners);

Value determinant(const Value& x);

}  // namespace tilecast::compose
