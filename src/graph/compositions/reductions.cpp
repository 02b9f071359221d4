#include "graph/compositions/reductions.h"

#include <limits>
#include <optional>

#include "graph/bounded.h"
#include "graph/compositions/math.h"
#include "graph/compositions/movement.h"
#include "support/scalar_arithmetic.h"

namespace tilecast::compose {

using enum Arithmetic;

Value mean(const Value& x, const Shape& axes) {
  const bool is_narrow_integer = !is_float(x.format()) && size_bytes(x.format()) < 8;
  const Value sum = (is_narrow_integer ? x.convert(Format::I64) : x).reduce(Add, axes);
  double count = 1;
  std::optional<Value> live;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (sum.extent(axis) != 1) continue;
    if (is_bounded(x, axis)) {
      live = live ? *live * size_along(x, axis) : size_along(x, axis);
    } else {
      count *= static_cast<double>(x.extent(axis));
    }
  }
  if (!live) return is_float(x.format()) ? sum * (1 / count) : (sum / count).convert(x.format());
  const Value total = as_size(*live * count);
  if (!is_float(x.format())) return (sum / total.convert(sum.format())).convert(x.format());
  const Format wide = x.format() == Format::F64 ? Format::F64 : Format::F32;
  return (sum.convert(wide) / total.convert(wide)).convert(x.format());
}

Value lp_norm(const Value& x, const Shape& axes, double p) {
  if (p == 1) return x.apply(Abs).reduce(Add, axes);
  if (!is_float(x.format())) return lp_norm(x.convert(Format::F32), axes, p).convert(x.format());
  if (p == 2) return (x * x).reduce(Add, axes).apply(Sqrt);
  return x.apply(Abs).apply(Pow, p).reduce(Add, axes).apply(Pow, 1 / p);
}

Value log_sum_exp(const Value& x, const Shape& axes) {
  const Value largest = x.reduce(Max, axes);
  const Value is_finite = largest.apply(Abs).apply(Less, std::numeric_limits<double>::infinity());
  const Value shift = select(is_finite, largest, x.scalar(0));
  return (x - shift).apply(Exp).reduce(Add, axes).apply(Log) + shift;
}

Value position_of(const Value& x, Arithmetic extreme, int64_t axis, bool last) {
  x.builder().require(x.extent(axis) > 0, "an empty axis has no largest or smallest element");
  Value is_extreme = x.apply(Equal, x.reduce(extreme, {axis}));
  if (is_float(x.format())) is_extreme = is_extreme.apply(Or, is_nan(x));
  const Value positions = positions_along(x, axis);
  const Value fallback = positions.scalar(last ? 0 : static_cast<double>(x.extent(axis) - 1));
  const Value found = select(is_extreme, positions, fallback).reduce(last ? Max : Min, {axis});
  if (!is_bounded(x, axis)) return found;
  return found + checked_size(found.scalar(0), found.scalar(0).apply(Less, size_along(x, axis)));
}

// Each round doubles how far back the totals reach.
Value cumulate(const Value& x, Arithmetic op, int64_t axis, bool exclusive, bool reverse) {
  if (is_bounded(x, axis)) {
    const Value whole = reverse ? neutrally_padded(x, {axis}, op) : padded_along(x, {axis});
    return bounded(cumulate(whole, op, axis, exclusive, reverse), axis, size_along(x, axis));
  }
  const int64_t length = x.extent(axis);
  const auto delayed = [&](const Value& value, int64_t by) {
    return value.slice(axis, reverse ? by : 0, length - by)
        .pad(axis, reverse ? 0 : by, reverse ? by : 0, float_identity(op));
  };
  Value totals = exclusive && length > 0 ? delayed(x, 1) : x;
  for (int64_t reach = 1; reach < length; reach *= 2) totals = totals.apply(op, delayed(totals, reach));
  return totals;
}

}  // namespace tilecast::compose
