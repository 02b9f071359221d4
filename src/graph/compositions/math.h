// Element-by-element functions that are not primitives.
#pragma once

#include <optional>

#include "graph/value.h"

namespace tilecast::compose {

Value negate(const Value& x);
Value ceil(const Value& x);
Value sign(const Value& x);
// Logical for Bool, and bitwise for integers.
Value invert(const Value& x);
Value is_nan(const Value& x);
Value clip(const Value& x, const std::optional<Value>& least, const std::optional<Value>& most);
// Has the divisor's sign, unlike Arithmetic::Rem.
Value modulo(const Value& x, const Value& divisor);
// The exponent may be of another format. The result is of the base's.
Value power(const Value& base, const Value& exponent);
// A shift that is negative or too long leaves only the sign.
Value shift_right(const Value& x, const Value& bits);

// As Arithmetic::Log, but for the denominator of a softmax it keeps the terms that are too small to change the sum.
Value log(const Value& x);
Value log1p(const Value& x);
Value expm1(const Value& x);
Value tan(const Value& x);
Value asin(const Value& x);
Value acos(const Value& x);
Value sinh(const Value& x);
Value cosh(const Value& x);
Value asinh(const Value& x);
Value acosh(const Value& x);
Value atanh(const Value& x);

}  // namespace tilecast::compose
