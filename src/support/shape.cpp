#include "support/shape.h"

#include <fmt/ranges.h>

#include <array>
#include <functional>
#include <numeric>

namespace tilecast {

int64_t element_count(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

Shape dense_strides(std::span<const int64_t> shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Shape permuted(std::span<const int64_t> values, std::span<const int64_t> order) {
  Shape result;
  result.reserve(order.size());
  for (int64_t axis : order) result.push_back(values[axis]);
  return result;
}

Shape inverse_order(std::span<const int64_t> order) {
  Shape inverse(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = static_cast<int64_t>(axis);
  return inverse;
}

std::string shape_text(std::span<const int64_t> shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string bytes_text(int64_t bytes) {
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, kUnits[unit]);
}

View View::dense(const Shape& shape) { return {shape, dense_strides(shape)}; }

View View::transposed(std::span<const int64_t> order) const {
  return {permuted(shape, order), permuted(strides, order), offset};
}

View View::sliced(std::span<const int64_t> starts, std::span<const int64_t> steps, const Shape& result) const {
  View view{result, strides, offset};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    view.offset += starts[axis] * strides[axis];
    if (result[axis] > 1) view.strides[axis] *= steps[axis];
  }
  return view;
}

View View::broadcast(const Shape& result) const {
  View view{result, Shape(result.size(), 0), offset};
  const size_t added = result.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == result[added + axis]) view.strides[added + axis] = strides[axis];
  }
  return view;
}

std::optional<View> View::reshaped(const Shape& result) const {
  View view{result, dense_strides(result), offset};
  if (element_count(result) == 0) return view;
  // From the innermost axis outwards, new axes use up a run of evenly spaced elements, which old axes extend.
  size_t next = shape.size();
  int64_t run = 1;
  int64_t stride = 1;
  for (size_t axis = result.size(); axis-- > 0;) {
    while (run % result[axis] != 0) {
      if (next == 0) return std::nullopt;
      if (shape[--next] == 1) continue;
      if (run == 1) stride = strides[next];
      if (strides[next] != stride * run) return std::nullopt;
      run *= shape[next];
    }
    view.strides[axis] = stride;
    stride *= result[axis];
    run /= result[axis];
  }
  return view;
}

View View::compact() const {
  View view = *this;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] == 0 && shape[axis] > 1) view.shape[axis] = 1;
  }
  return view;
}

}  // namespace tilecast
