// Gathers and masks by indices that may be known only at run time. Negative indices count from the end.
#pragma once

#include "graph/value.h"

namespace tilecast::compose {

// The indices as I64, with `extent`, an I64 too, added to those that are negative.
Value from_front(const Value& indices, const Value& extent);
// 0 <= position < extent
Value is_inside(const Value& position, const Value& extent);

// result[i][j] = x[indices[i][j]][j] for axis 0, and likewise for the others. An index out of range traps.
Value gather_elements(const Value& x, const Value& indices, int64_t axis);
// The last axis of `indices` holds coordinates into the axes of x that follow the shared batch axes.
Value gather_slices(const Value& x, const Value& indices, int64_t batch_axes);
// Bool, with a new axis of size `depth`. An index out of range sets nothing.
Value one_hot(const Value& indices, int64_t depth, int64_t axis);
// Keeps what is on and above, or on and below, this diagonal of the last two axes.
Value triangle(const Value& x, const Value& diagonal, bool upper);

}  // namespace tilecast::compose
