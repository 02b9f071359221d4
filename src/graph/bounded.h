// Values whose size along one axis depends on data.
//
// Such a value is *bounded*: its shape holds the largest size, a scalar *count* holds the real one, and the elements
// past the count are *padding*, of no meaning. Only the builder knows of this: the graph that it makes works on whole
// tensors. A primitive carries the bound to its result, or is refused if padding could reach a real element.
#pragma once

#include <optional>
#include <vector>

#include "graph/value.h"

namespace tilecast {

// Makes a node of which some input is bounded.
ValueId add_bounded(GraphBuilder& builder, Node node);

// The first `count` elements along an axis of a value that is not bounded. The count is from 0 to the axis's extent.
Value bounded(const Value& x, int64_t axis, const Value& count);
// The whole tensor, with its padding as it is, or set to a scalar. A value that is not bounded stays as it is.
Value padded(const Value& x);
Value padded(const Value& x, const Value& fill);
// With padding that a reduction by `op` would not notice.
Value neutrally_padded(const Value& x, Arithmetic op);
std::optional<int64_t> bounded_axis(const Value& x);
// The real size of any axis, as a scalar of I64.
Value size_along(const Value& x, int64_t axis);
// The real shape, as a list of I64.
Value shape_of(const Value& x, int64_t first_axis, int64_t end_axis);

// For integers that are computed from counts and constants alone, such as a shape. Each lies between its two ends.
struct SizeRange {
  Shape at_bounds;           // the elements when every count is at its bound
  Shape at_zero;             // and when every count is 0
  std::vector<bool> varies;  // for each element
};
// Empty for other values, and for those found to go beyond their ends, as the difference of two counts does.
std::optional<SizeRange> range_of(const Value& sizes);

}  // namespace tilecast
