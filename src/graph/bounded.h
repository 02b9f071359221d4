// Values whose sizes along some axes depend on data.
//
// Such a value is *bounded*: its shape holds the largest sizes, a scalar *count* holds each real one, and the elements
// past a count are *padding*, of no meaning. The builder makes a graph that works on whole tensors, and notes their
// *live parts*. A primitive carries the counts to its result, and hides any padding that could reach a real element.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/sizes.h"
#include "graph/value.h"

namespace tilecast {

using Counts = std::map<int64_t, Value>;  // by axis

// Makes a node of which some input is bounded.
ValueId add_bounded(GraphBuilder& builder, Node node);
// Makes a convolution or a pool of a bounded image. Its padding becomes what `op` would not notice.
Value slide_bounded(const Value& x, Arithmetic op, const Shape& kernel, const SlidingWindow& window,
                    const Shape& pads_after, const std::function<ValueId(ValueId)>& slide);
// Gives operands one extent along each axis, counted from the end, where their sizes depend on data.
void align_bounds(GraphBuilder& builder, ValueList& operands);

// The first `count` elements along an axis, whatever its size was. The count is from 0 to the axis's extent.
Value bounded(const Value& x, int64_t axis, const Value& count);
Value bounded(const Value& x, const Counts& counts);
// The same with the extent that the count needs, which adds or drops padding.
Value refitted(const Value& x, int64_t axis, const Value& count);
// The whole tensor with this extent along an axis.
Value with_extent(const Value& whole, int64_t axis, int64_t extent);

// The whole tensor, with its padding as it is, or set to a scalar. A value that is not bounded stays as it is.
Value padded(const Value& x);
Value padded(const Value& x, const Value& fill);
// The same along some axes. The others stay bounded.
Value padded_along(const Value& x, const Shape& axes);
Value padded_along(const Value& x, const Shape& axes, const Value& fill);
// With padding that a reduction by `op` would not notice.
Value neutrally_padded(const Value& x, const Shape& axes, Arithmetic op);
// The whole tensor, for one reader that ignores such padding, and that may therefore be given less of it.
Value hidden_padding(const Value& x, const Shape& axes, Arithmetic op);

Counts counts_of(const Value& x);
// The first, if there are several.
std::optional<int64_t> bounded_axis(const Value& x);
bool is_bounded(const Value& x, int64_t axis);
// The real size of any axis, as a scalar of I64.
Value size_along(const Value& x, int64_t axis);
// The real shape, as a list of I64.
Value shape_of(const Value& x, int64_t first_axis, int64_t end_axis);

[[noreturn]] void refuse_bounded(const GraphBuilder& builder, std::string_view what);

}  // namespace tilecast
