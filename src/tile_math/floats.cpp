#include "tile_math/floats.h"

#include "tile_math/simd/convert.h"

namespace tilecast::tile_math {
namespace {

template <typename Convert>
void convert_each(const Source& source, Size size, const Result& result, const Convert& convert) {
  for (int64_t row = 0; row < size.rows; ++row) {
    for (int64_t column = 0; column < size.columns; ++column) convert(source.at(row, column), result.at(row, column));
  }
}

}  // namespace

void widen(const Source& source, Size size, const Result& floats) {
  if (is_vector_source(source.format)) return simd::widen(source, size, floats);
  // Masks are common enough to skip the general conversion.
  if (source.format == Format::Bool) {
    return convert_each(source, size, floats,
                        [](const std::byte* from, std::byte* to) { write_as<float>(to, *from != std::byte{0}); });
  }
  convert_each(source, size, floats, [&](const std::byte* from, std::byte* to) {
    write_as(to, static_cast<float>(read_float(source.format, from)));
  });
}

void narrow(const Source& floats, Size size, const Result& result) {
  if (is_vector_format(result.format)) return simd::narrow(floats, size, result);
  if (result.format == Format::Bool) {
    return convert_each(floats, size, result,
                        [](const std::byte* from, std::byte* to) { write_as<uint8_t>(to, read_as<float>(from) != 0); });
  }
  convert_each(floats, size, result,
               [&](const std::byte* from, std::byte* to) { write_float(result.format, to, read_as<float>(from)); });
}

Source as_floats(const Source& source, Size size, float* buffer) {
  if (source.format == Format::F32 && (source.has_dense_rows() || source.column_stride == 0)) return source;
  if (source.row_stride == 0) size.rows = 1;
  Result floats = float_plane(buffer, size.columns);
  if (source.column_stride == 0) {
    widen(source.transposed(), {1, size.rows}, floats);
    floats = floats.transposed();
    floats.column_stride = 0;
  } else {
    widen(source, size, floats);
  }
  if (source.row_stride == 0) floats.row_stride = 0;
  return floats;
}

}  // namespace tilecast::tile_math
