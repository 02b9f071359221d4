// Activation functions.
#pragma once

#include "graph/value.h"

namespace tilecast::compose {

Value relu(const Value& x);
Value leaky_relu(const Value& x, const Value& slope);
Value elu(const Value& x, double alpha);
Value hard_sigmoid(const Value& x, double slope, double offset);
Value softplus(const Value& x);
Value softsign(const Value& x);
// The approximation with tanh. Arithmetic::Gelu is the exact form.
Value tanh_gelu(const Value& x);
Value softmax(const Value& x, const Shape& axes);
Value log_softmax(const Value& x, const Shape& axes);

}  // namespace tilecast::compose
