#include "graph/elements.h"

#include <algorithm>

#include "support/error.h"

namespace tilecast {
namespace {

constexpr int64_t kMaxScannedElements = 4096;

template <typename T, typename Read>
std::vector<T> read_unscaled(const Constant& constant, const Read& read) {
  if (!constant.source->has_data()) {
    fail(ErrorKind::Input, "the model has no weights, so it can be timed but gives no values");
  }
  std::vector<T> values;
  values.reserve(element_count(constant.view.shape));
  const Format format = constant.source->format;
  for_each_position(constant.view, [&](int64_t at) { values.push_back(read(format, constant.source->element(at))); });
  return values;
}

template <typename T, typename Write>
Constant store_with(Format format, const Shape& shape, std::span<const T> values, const Write& write) {
  ensure(std::ssize(values) == element_count(shape), "{} values do not fill a constant", values.size());
  std::vector<std::byte> bytes(values.size() * size_bytes(format));
  for (size_t at = 0; at < values.size(); ++at) write(format, &bytes[at * size_bytes(format)], values[at]);
  return dense_constant(format, shape, Bytes::own(std::move(bytes)));
}

}  // namespace

bool step_index(std::span<int64_t> index, std::span<const int64_t> shape) {
  for (size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

Constant dense_constant(Format format, const Shape& shape, Bytes bytes) {
  return {std::make_shared<const Constant::Source>(Constant::Source{format, element_count(shape), std::move(bytes)}),
          View::dense(shape)};
}

Constant store(Format format, const Shape& shape, std::span<const double> values) {
  return store_with(format, shape, values, write_float);
}

Constant store(Format format, const Shape& shape, std::span<const int64_t> values) {
  return store_with(format, shape, values, write_integer);
}

bool has_data(const Constant& constant) {
  return constant.source->has_data() && (!constant.scale || constant.scale->source->has_data());
}

std::vector<double> read_floats(const Constant& constant) {
  std::vector<double> values = read_unscaled<double>(constant, read_float);
  if (constant.scale) {
    const std::vector<double> factors = read_unscaled<double>(*constant.scale, read_float);
    for (size_t at = 0; at < values.size(); ++at) values[at] *= factors[at];
  }
  return values;
}

std::vector<int64_t> read_integers(const Constant& constant) {
  ensure(!constant.scale, "a scaled constant was read as integers");
  return read_unscaled<int64_t>(constant, read_integer);
}

Constant materialise(const Constant& constant, Format format) {
  const Shape& shape = constant.view.shape;
  const Constant::Source& source = *constant.source;
  if (!constant.scale && source.format == format && constant.view == View::dense(shape) &&
      source.elements == element_count(shape) && source.has_data() && source.parts.empty()) {
    return constant;
  }
  if (is_float(format) || is_float(source.format)) return store(format, shape, read_floats(constant));
  return store(format, shape, read_integers(constant));
}

std::optional<double> uniform_value(const Constant& constant) {
  const Shape shape = compact_shape(constant);
  const int64_t count = element_count(shape);
  if (!has_data(constant) || count == 0 || count > kMaxScannedElements) return std::nullopt;
  const std::vector<double> values = read_floats(leading_part(constant, shape));
  if (!std::all_of(values.begin() + 1, values.end(), [&](double value) { return value == values[0]; })) {
    return std::nullopt;
  }
  return values[0];
}

std::optional<Constant> reshaped(const Constant& constant, const Shape& shape) {
  if (!constant.view.reshaped(shape) || (constant.scale && !constant.scale->view.reshaped(shape))) return std::nullopt;
  return with_view(constant, [&](const View& view) { return view.reshaped(shape).value(); });
}

Shape compact_shape(const Constant& constant) {
  Shape shape = constant.view.compact().shape;
  if (constant.scale) {
    std::ranges::transform(shape, constant.scale->view.compact().shape, shape.begin(), std::ranges::max);
  }
  return shape;
}

Constant leading_part(const Constant& constant, const Shape& shape) {
  return with_view(constant, [&](const View& view) { return View{shape, view.strides, view.offset}; });
}

std::optional<Constant> scaled(const Constant& constant, const Constant& factor) {
  if (factor.scale) return std::nullopt;
  Constant scale = factor;
  if (constant.scale) {
    scale.scale = constant.scale;
    if (!has_data(scale)) return std::nullopt;
    scale = materialise(leading_part(scale, compact_shape(scale)), working_format(factor.source->format));
    scale.view = scale.view.broadcast(constant.view.shape);
  }
  return Constant{constant.source, constant.view, std::make_shared<const Constant>(std::move(scale))};
}

}  // namespace tilecast
