// Reductions and running totals. As with the Reduce primitive, reduced axes stay with size 1.
#pragma once

#include "graph/value.h"

namespace tilecast::compose {

Value mean(const Value& x, const Shape& axes);
Value lp_norm(const Value& x, const Shape& axes, double p);
Value log_sum_exp(const Value& x, const Shape& axes);
// Where the Max or the Min is, as I64: the first such place, or the last. A NaN wins.
Value position_of(const Value& x, Arithmetic extreme, int64_t axis, bool last);
// Running sums (Add) or products (Mul). An exclusive one leaves out each element itself.
Value cumulate(const Value& x, Arithmetic op, int64_t axis, bool exclusive, bool reverse);

}  // namespace tilecast::compose
