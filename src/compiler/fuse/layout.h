// Layout choice. A result takes the memory order of its main input, so a transpose costs nothing until some reshape
// cannot be expressed in strides.
#pragma once

#include <optional>

#include "support/shape.h"

namespace tilecast {

// The view's axes from the outermost in memory to the innermost. Axes that say nothing keep their place.
Shape memory_order(const View& view);
Shape natural_order(size_t rank);
inline Shape at_least_one_axis(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

// A view of `shape` onto a new tensor that holds its axes in `order`.
View stored_in_order(const Shape& shape, const Shape& order);

// Whether the view, read in `order`, runs through `elements` elements from the first to the last.
bool covers(const View& view, const Shape& order, int64_t elements);

// The view as a kernel sees it that walks the value's axes in `order`, regrouped as `domain`.
std::optional<View> in_domain(const View& view, const Shape& order, const Shape& domain);

}  // namespace tilecast
