// Ways to pick, repeat and pad elements.
#pragma once

#include <cstdint>

#include "graph/value.h"

namespace tilecast::compose {

// The most indices or weights that a composition works out while compiling.
inline constexpr int64_t kMaxTableElements = int64_t{1} << 26;
void check_table_size(const GraphBuilder& builder, int64_t count);

// 0, 1, ..., count - 1 as I64.
Value iota(GraphBuilder& builder, int64_t count);
// The vector, shaped to broadcast along this axis of x.
Value along_axis(const Value& vector, const Value& x, int64_t axis);
// Each element's index on this axis, shaped to broadcast with x.
Value positions_along(const Value& x, int64_t axis);

Value flip(const Value& x, int64_t axis);
// x[start:stop:step] on one axis. Negative bounds count from the end, and then both are clamped.
Value slice_between(const Value& x, int64_t axis, int64_t start, int64_t stop, int64_t step);
// A gather at known indices, made of views where it can be.
Value take(const Value& x, int64_t axis, const Shape& indices);
Value tile(const Value& x, const Shape& repeats);

enum class Border : uint8_t { Edge, Reflect, Wrap };
// A negative amount crops.
Value pad_with(const Value& x, const Shape& before, const Shape& after, const Value& fill);
Value pad_border(const Value& x, const Shape& before, const Shape& after, Border border);

// Between [N, C * block^2, H, W] and [N, C, H * block, W * block]. The depth is ordered (C, row, column) if
// `channels_outermost`, and otherwise (row, column, C).
Value depth_to_space(const Value& x, int64_t block, bool channels_outermost);
Value space_to_depth(const Value& x, int64_t block, bool channels_outermost);

}  // namespace tilecast::compose
