// Ways to pick and to move elements where sizes or positions depend on data (graph/bounded.h).
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/compositions/movement.h"
#include "graph/compositions/resize.h"
#include "graph/value.h"

namespace tilecast::compose {

// 0, 1, ..., count - 1 as I64.
Value count_to(const Value& count);
// A gather whose negative indices count from the real end, and whose indices in the padding trap.
Value pick(const Value& x, const Value& indices, int64_t axis);
// x[start:stop:step], as slice_between.
Value slice_live(const Value& x, int64_t axis, const Value& start, const Value& stop, int64_t step);
// Traps unless the sizes hold as many elements as x. One may be left out, and is then what the others leave.
Value reshape_live(const Value& x, const std::vector<std::optional<Value>>& sizes);
// The amounts are not negative.
Value pad_border_live(const Value& x, int64_t axis, int64_t before, int64_t after, Border border);
// By a scale, or else to a size.
Value resize_live(const Value& x, int64_t axis, std::optional<double> scale, const std::optional<Value>& size,
                  const Resampling& how);

}  // namespace tilecast::compose
