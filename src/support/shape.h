// Shapes, strided views and the integer helpers that go with them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/small_list.h"

namespace tilecast {

using Shape = SmallList<int64_t>;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

// A count, for arithmetic on times and rates.
constexpr double real(int64_t value) { return static_cast<double>(value); }

int64_t element_count(std::span<const int64_t> shape);
Shape dense_strides(std::span<const int64_t> shape);
// result[i] = values[order[i]]
Shape permuted(std::span<const int64_t> values, std::span<const int64_t> order);
Shape inverse_order(std::span<const int64_t> order);
// "[1, 3, 224, 224]"
std::string shape_text(std::span<const int64_t> shape);
// "1.5 MiB"
std::string bytes_text(int64_t bytes);

// A way to read a flat array as a tensor. Offset and strides count elements; a stride may be 0 or negative.
struct View {
  Shape shape;
  Shape strides;
  int64_t offset = 0;

  static View dense(const Shape& shape);
  View transposed(std::span<const int64_t> order) const;
  View sliced(std::span<const int64_t> starts, std::span<const int64_t> steps, const Shape& result) const;
  // By NumPy's rules.
  View broadcast(const Shape& result) const;
  // Empty if no strides can give the result without a copy.
  std::optional<View> reshaped(const Shape& result) const;
  // The view with each broadcast axis cut to size 1.
  View compact() const;

  bool operator==(const View&) const = default;
};

}  // namespace tilecast
