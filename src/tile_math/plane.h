// Two-dimensional strided arrays: all that the SIMD code ever sees of a tile.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "support/format.h"

namespace tilecast::tile_math {

inline constexpr int64_t kFloatBytes = sizeof(float);
// Shorter rows cannot fill a vector.
inline constexpr int64_t kShortRow = 8;
// A few buffers of this size fit the first-level cache together.
inline constexpr int64_t kBlockFloats = 2048;

struct Size {
  int64_t rows = 1;
  int64_t columns = 1;
};

// Strides are in bytes, and elements may lie at any alignment.
template <typename Byte>
struct Plane {
  Format format = Format::F32;
  Byte* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  Byte* at(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }
  Plane from(int64_t row, int64_t column) const { return {format, at(row, column), row_stride, column_stride}; }
  Plane transposed() const { return {format, data, column_stride, row_stride}; }
  bool has_dense_rows() const { return column_stride == size_bytes(format); }
  operator Plane<const std::byte>() const { return {format, data, row_stride, column_stride}; }
};
using Source = Plane<const std::byte>;
using Result = Plane<std::byte>;

inline Result float_plane(float* data, int64_t floats_per_row) {
  return {Format::F32, reinterpret_cast<std::byte*>(data), floats_per_row * kFloatBytes, kFloatBytes};
}

// The formats that SIMD code converts in registers: to and from fp32, or only to it.
constexpr bool is_vector_format(Format format) {
  return format <= Format::Dlf16 || format == Format::F8 || format == Format::I8 || format == Format::U8;
}
constexpr bool is_vector_source(Format format) {
  return is_vector_format(format) || format == Format::I32 || is_half_byte(format);
}

template <typename T>
T read_as(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <typename T>
void write_as(std::byte* element, T value) {
  std::memcpy(element, &value, sizeof value);
}

}  // namespace tilecast::tile_math
