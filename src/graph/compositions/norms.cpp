#include "graph/compositions/norms.h"

#include "graph/bounded.h"
#include "graph/compositions/movement.h"
#include "graph/compositions/reductions.h"

namespace tilecast::compose {

using enum Arithmetic;

Standardised standardise(const Value& x, const Shape& axes, double epsilon) {
  const Value average = mean(x, axes);
  const Value centred = x - average;
  const Value inverse_deviation = 1 / (mean(centred * centred, axes) + epsilon).apply(Sqrt);
  return {centred * inverse_deviation, average, inverse_deviation};
}

Value rms_normalise(const Value& x, const Shape& axes, double epsilon) {
  return x * (1 / (mean(x * x, axes) + epsilon).apply(Sqrt));
}

Value lp_normalise(const Value& x, int64_t axis, double p) {
  const Value norm = lp_norm(x, {axis}, p);
  return x / select(norm.apply(Equal, 0), x.scalar(1), norm);
}

Value scale_channels(const Value& x, const Value& scale, const Value& shift) {
  const int64_t axis = x.rank() > 1 ? 1 : 0;
  const Value scaled = x * along_axis(scale.convert(x.format()), x, axis);
  return scaled + along_axis(shift.convert(x.format()), x, axis);
}

// The factor is worked out in fp32 at least, since a 16-bit variance plus epsilon would round.
Value batch_norm(const Value& x, const Value& scale, const Value& shift, const Value& mean, const Value& variance,
                 double epsilon) {
  const Format format = x.format() == Format::F64 ? Format::F64 : Format::F32;
  const Value factor = scale.convert(format) / (variance.convert(format) + epsilon).apply(Sqrt);
  return scale_channels(x, factor, shift.convert(format) - mean.convert(format) * factor);
}

Value standardise_groups(const Value& x, int64_t groups, double epsilon) {
  if (element_count(x.shape()) == 0) return x;
  x.builder().require(groups > 0 && x.extent(1) % groups == 0, "{} groups do not divide {} channels", groups,
                      x.extent(1));
  if (bounded_axis(x) && !is_bounded(x, 1)) {
    Shape split = x.shape_with(1, x.extent(1) / groups);
    split.insert(split.begin() + 1, groups);
    return standardise(x.reshape(split), axis_range(2, x.rank() + 1), epsilon).value.reshape(x.shape());
  }
  if (is_bounded(x, 1)) refuse_bounded(x.builder(), "a norm of groups of channels");
  const Value rows = x.reshape({x.extent(0), groups, element_count(x.shape()) / x.extent(0) / groups});
  return standardise(rows, {2}, epsilon).value.reshape(x.shape());
}

Value local_response_norm(const Value& x, int64_t size, double alpha, double beta, double bias) {
  if (element_count(x.shape()) == 0) return x;
  // The pool slides over the channels, with the pixels in the place of its own channels.
  const Value squares =
      (x * x).reshape({x.extent(0), x.extent(1), element_count(x.shape()) / x.extent(0) / x.extent(1)});
  const Value sums = x.with(x.builder().pool(Add, squares, {size}, {{1}, {1}, {(size - 1) / 2}}, {size / 2}));
  return x * (sums.reshape(x.shape()) * (alpha / static_cast<double>(size)) + bias).apply(Pow, -beta);
}

}  // namespace tilecast::compose
