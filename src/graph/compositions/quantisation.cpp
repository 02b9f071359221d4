#include "graph/compositions/quantisation.h"

#include "graph/compositions/movement.h"
#include "graph/elements.h"

namespace tilecast::compose {

using enum Arithmetic;

Value quantise(const Value& x, const Value& scale, const Value& zero_point) {
  x.builder().require(!is_float(zero_point.format()), "the zero point must be an integer");
  const Value steps = (x.convert(scale.format()) / scale).convert(Format::F32).apply(Round);
  return (steps + zero_point.convert(Format::F32)).convert(zero_point.format());
}

Value centre(const Value& x, const Value& zero_point) {
  return x.convert(Format::I32) - zero_point.convert(Format::I32);
}

Value dequantise(const Value& x, const Value& scale, const Value& zero_point) {
  const std::optional<Constant> contents = x.builder().contents(zero_point);
  const bool is_centred = contents && uniform_value(*contents) == 0;
  const Value steps = x.convert(Format::F32);
  return ((is_centred ? steps : steps - zero_point.convert(Format::F32)) * scale.convert(Format::F32))
      .convert(scale.format());
}

Value spread_parameter(const Value& parameter, const Value& x, int64_t axis, int64_t block) {
  if (element_count(parameter.shape()) == 1) return parameter.reshape({});
  if (block == 0) return along_axis(parameter, x, axis);
  x.builder().require(block > 0 && block <= kMaxTableElements &&
                          parameter.shape() == x.shape_with(axis, ceil_div(x.extent(axis), block)),
                      "parameters of shape {} do not fit blocks of {} in {}", shape_text(parameter.shape()), block,
                      shape_text(x.shape()));
  const int64_t padded = round_up(x.extent(axis), block);
  check_table_size(x.builder(), padded);
  Shape indices = axis_range(0, padded);
  for (int64_t& index : indices) index /= block;
  return take(parameter, axis, indices).slice(axis, 0, x.extent(axis));
}

}  // namespace tilecast::compose
