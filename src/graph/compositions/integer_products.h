// Exact products of bytes less their zero points, as I32. The zero points may be known only at run time.
//
// A byte less its zero point no longer fits a byte. So the bytes themselves are multiplied, which the tensor unit can
// do, and the zero points are taken off afterwards: (a - y)(b - z) = ab - y sum(b) - z sum(a - y).
#pragma once

#include "graph/compositions/windows.h"

namespace tilecast::compose {

// Each zero point broadcasts with its operand, and is the same along the axis that is summed.
Value integer_matmul(const Value& left, const Value& left_zero, const Value& right, const Value& right_zero);

// Laid out as for `conv`, with zero points that broadcast likewise. The padding is worth 0.
Value integer_conv(const Value& x, const Value& x_zero, const Value& weights, const Value& weights_zero,
                   const Sliding& sliding, int64_t groups);

}  // namespace tilecast::compose
