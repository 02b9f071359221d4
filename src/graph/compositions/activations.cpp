#include "graph/compositions/activations.h"

#include <cmath>
#include <numbers>

#include "graph/compositions/math.h"

namespace tilecast::compose {

using enum Arithmetic;

Value relu(const Value& x) { return x.apply(Max, 0); }
Value leaky_relu(const Value& x, const Value& slope) { return select(x.apply(Less, 0), x * slope, x); }
Value elu(const Value& x, double alpha) { return select(x.apply(Less, 0), (x.apply(Exp) - 1) * alpha, x); }

Value hard_sigmoid(const Value& x, double slope, double offset) {
  return clip(x * slope + offset, x.scalar(0), x.scalar(1));
}

// In this form the exponential cannot overflow.
Value softplus(const Value& x) { return relu(x) + (negate(x.apply(Abs)).apply(Exp) + 1).apply(Log); }
Value softsign(const Value& x) { return x / (x.apply(Abs) + 1); }

// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel far below zero.
Value tanh_gelu(const Value& x) {
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  return x * (x * (x * x * (0.044715 * slope) + slope)).apply(Sigmoid);
}

// The optimiser finds attention by this spelling.
Value softmax(const Value& x, const Shape& axes) {
  const Value exponentials = (x - x.reduce(Max, axes)).apply(Exp);
  return exponentials / exponentials.reduce(Add, axes);
}

Value log_softmax(const Value& x, const Shape& axes) {
  const Value shifted = x - x.reduce(Max, axes);
  return shifted - log(shifted.apply(Exp).reduce(Add, axes));
}

}  // namespace tilecast::compose
