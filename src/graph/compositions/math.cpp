#include "graph/compositions/math.h"

#include <initializer_list>
#include <iterator>
#include <numbers>

#include "graph/compositions/indexing.h"
#include "graph/queries.h"

namespace tilecast::compose {

using enum Arithmetic;

namespace {

// Below this, 1 + x loses too many of x's digits, and five terms of a series are exact in fp32.
constexpr double kSeriesRadius = 1.0 / 32;

// x * (c0 + c1 x + c2 x^2 + ...) near 0, and `elsewhere` elsewhere.
Value with_series(const Value& x, std::initializer_list<double> coefficients, const Value& elsewhere) {
  std::optional<Value> sum;
  for (auto next = std::rbegin(coefficients); next != std::rend(coefficients); ++next) {
    sum = x * (sum ? *sum + *next : x.scalar(*next));
  }
  return select(x.apply(Abs).apply(Less, kSeriesRadius), sum.value(), elsewhere);
}

Value with_sign_of(const Value& magnitude, const Value& x) {
  return select(x.apply(Less, 0), negate(magnitude), magnitude);
}

// e^|x| / 2, which stays finite as long as sinh and cosh do.
Value half_exponential(const Value& x) { return (x.apply(Abs) - std::numbers::ln2).apply(Exp); }

// Beyond this, x^2 + 1 is x^2 in fp32.
constexpr double kHugeArgument = 4096;

Value log_of_twice(const Value& x) { return x.apply(Log) + std::numbers::ln2; }

const Shape* reduced_axes(const Node& node, Arithmetic op) {
  const auto* reduce = std::get_if<primitive::Reduce>(&node.primitive);
  return reduce != nullptr && reduce->op == op ? &reduce->axes : nullptr;
}

// The axes, if the value is sum(exp(x - max(x))).
std::optional<Shape> softmax_denominator_axes(const Value& value) {
  const Graph& graph = value.builder().graph();
  const Node& sum = graph[value];
  const Shape* axes = reduced_axes(sum, Add);
  if (axes == nullptr || !is_arithmetic(graph[sum.inputs[0]], Exp)) return std::nullopt;
  const Node& shifted = graph[graph[sum.inputs[0]].inputs[0]];
  if (!is_arithmetic(shifted, Sub) || !std::holds_alternative<primitive::Broadcast>(graph[shifted.inputs[1]].primitive))
    return std::nullopt;
  const Node& largest = graph[graph[shifted.inputs[1]].inputs[0]];
  const Shape* largest_axes = reduced_axes(largest, Max);
  if (largest_axes == nullptr || *largest_axes != *axes || largest.inputs[0] != shifted.inputs[0]) return std::nullopt;
  return *axes;
}

}  // namespace

Value negate(const Value& x) { return is_float(x.format()) ? x * -1 : 0 - x; }
Value ceil(const Value& x) { return negate(negate(x).apply(Floor)); }

Value sign(const Value& x) {
  return select(x.scalar(0).apply(Less, x), x.scalar(1), select(x.apply(Less, 0), x.scalar(-1), x));
}

Value invert(const Value& x) { return x.apply(Xor, x.with(x.builder().integers({x.format(), {}}, {-1}))); }
Value is_nan(const Value& x) { return invert(x.apply(Equal, x)); }

Value clip(const Value& x, const std::optional<Value>& least, const std::optional<Value>& most) {
  const Value raised = least ? x.apply(Max, *least) : x;
  return most ? raised.apply(Min, *most) : raised;
}

Value modulo(const Value& x, const Value& divisor) {
  const Value rest = x.apply(Rem, divisor);
  const Value signs_differ = rest.apply(Less, 0).apply(Xor, divisor.apply(Less, 0));
  const Value zero = is_float(x.format()) ? sign(divisor) * 0 : rest;
  return select(rest.apply(Equal, 0), zero, select(signs_differ, rest + divisor, rest));
}

Value power(const Value& base, const Value& exponent) {
  const Format format = base.format();
  if (format == exponent.format() || (!is_float(format) && !is_float(exponent.format()))) {
    return base.apply(Pow, exponent.convert(format));
  }
  const Format wide = format == Format::F64 || exponent.format() == Format::F64 ? Format::F64 : Format::F32;
  const Value real_exponent = exponent.convert(wide);
  const Value real = base.convert(wide).apply(Pow, real_exponent).convert(format);
  if (is_float(format)) return real;
  // A whole power of an integer can have more digits than a float.
  const Value is_whole = real_exponent.apply(Equal, real_exponent.apply(Floor).apply(Abs));
  return select(is_whole, base.apply(Pow, real_exponent.convert(Format::I64).convert(format)), real);
}

Value shift_right(const Value& x, const Value& bits) {
  const Value in_range = is_inside(bits, bits.scalar(64));
  return select(in_range, x.apply(ShiftRight, bits), negate(x.apply(Less, 0).convert(x.format())));
}

Value log(const Value& x) {
  const std::optional<Shape> axes = softmax_denominator_axes(x);
  if (!axes) return x.apply(Log);
  const Value terms = x.with(x.builder().node(x).inputs[0]);
  const Value is_one = terms.apply(Equal, 1);
  const Value ones = is_one.convert(x.format()).reduce(Add, *axes);
  return log1p(select(is_one, x.scalar(0), terms).reduce(Add, *axes) + (ones - 1));
}

Value log1p(const Value& x) { return with_series(x, {1, -1.0 / 2, 1.0 / 3, -1.0 / 4, 1.0 / 5}, (x + 1).apply(Log)); }
Value expm1(const Value& x) { return with_series(x, {1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120}, x.apply(Exp) - 1); }
Value tan(const Value& x) { return x.apply(Sin) / x.apply(Cos); }
Value asin(const Value& x) { return (x / ((1 - x) * (x + 1)).apply(Sqrt)).apply(Atan); }
Value acos(const Value& x) { return ((1 - x) / (x + 1)).apply(Sqrt).apply(Atan) * 2; }

Value sinh(const Value& x) {
  const Value half = half_exponential(x);
  return with_series(x, {1, 0, 1.0 / 6}, with_sign_of(half - 0.25 / half, x));
}

Value cosh(const Value& x) {
  const Value half = half_exponential(x);
  return half + 0.25 / half;
}

Value asinh(const Value& x) {
  const Value size = x.apply(Abs);
  const Value moderate = (size + (x * x + 1).apply(Sqrt)).apply(Log);
  const Value magnitude = select(size.apply(Less, kHugeArgument), moderate, log_of_twice(size));
  return with_series(x, {1, 0, -1.0 / 6}, with_sign_of(magnitude, x));
}

Value acosh(const Value& x) {
  const Value moderate = (x + (x - 1).apply(Sqrt) * (x + 1).apply(Sqrt)).apply(Log);
  return select(x.apply(Less, kHugeArgument), moderate, log_of_twice(x));
}

Value atanh(const Value& x) { return with_series(x, {1, 0, 1.0 / 3}, ((x + 1) / (1 - x)).apply(Log) * 0.5); }

}  // namespace tilecast::compose
