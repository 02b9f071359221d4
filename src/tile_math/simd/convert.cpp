#include "tile_math/simd/convert.h"

#include <algorithm>

#include "tile_math/copy.h"
#include "tile_math/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tile_math/simd/convert.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tile_math/simd/codec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::tile_math::simd::HWY_NAMESPACE {
namespace {

// Planes are passed by value here: stores of bytes could alias anything behind a reference.

template <Format kFrom, Format kTo>
void convert_singly(Source source, Size size, Result result) {
  for (int64_t row = 0; row < size.rows; ++row) {
    for (int64_t column = 0; column < size.columns; ++column) {
      store<kTo>(Single(), load<kFrom>(Single(), source.at(row, column)), result.at(row, column));
    }
  }
}

// A row's last vector overlaps the one before it, unless the row is a whole number of vectors.
template <Format kFrom, Format kTo>
void convert_dense_rows(Source source, Size size, Result result) {
  if (size.columns < kLanes) return convert_singly<kFrom, kTo>(source, size, result);
  const int64_t last = size.columns - kLanes;
  for (int64_t row = 0; row < size.rows; ++row) {
    const std::byte* from = source.at(row, 0);
    std::byte* to = result.at(row, 0);
    for (int64_t column = 0; column < last; column += kLanes) {
      store<kTo>(Full(), load<kFrom>(Full(), from + column * size_bytes(kFrom)), to + column * size_bytes(kTo));
    }
    store<kTo>(Full(), load<kFrom>(Full(), from + last * size_bytes(kFrom)), to + last * size_bytes(kTo));
  }
}

template <Format kFormat>
void widen_repeats(Source source, Size size, Result floats) {
  for (int64_t row = 0; row < size.rows; ++row) {
    const auto value = hn::Set(Full(), hn::GetLane(load<kFormat>(Single(), source.at(row, 0))));
    for (int64_t column = 0; column < size.columns; column += kLanes) {
      store_lanes(Full(), value, floats.at(row, std::min(column, size.columns - kLanes)));
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
constexpr int64_t kBlockBytes = 16;  // shuffles are cheap within blocks of this size
constexpr int kBlockLanes = 4;

// Block i of the vector comes from `from + i * stride`.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const std::byte* from, int64_t stride) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) / kBlockLanes;
  if constexpr (kBlocks == 1) {
    return load_lanes(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from + kBlocks / 2 * stride, stride), load_blocks(half, from, stride));
  }
}

// Stores the rows that 32-bit lanes hold: one of 32 bits, two of 16 or four of 8.
template <Format kFormat, class V>
HWY_INLINE void store_rows(V words, std::byte* to, int64_t row_stride) {
  const Full d;
  const hn::RebindToSigned<Full> di;
  if constexpr (kFormat == Format::F32) {
    store_lanes(d, hn::BitCast(d, words), to);
  } else if constexpr (kFormat == Format::I32) {
    store_lanes(d, hn::ConvertTo(d, hn::BitCast(di, words)), to);
  } else if constexpr (size_bytes(kFormat) == 1) {
    const auto bytes = hn::BitCast(di, words);
    store_lanes(d, decode_byte<kFormat>(d, hn::ShiftLeft<24>(bytes)), to);
    store_lanes(d, decode_byte<kFormat>(d, hn::ShiftLeft<16>(bytes)), to + row_stride);
    store_lanes(d, decode_byte<kFormat>(d, hn::ShiftLeft<8>(bytes)), to + 2 * row_stride);
    store_lanes(d, decode_byte<kFormat>(d, bytes), to + 3 * row_stride);
  } else {
    const auto pairs = hn::BitCast(di, words);
    store_lanes(d, decode<kFormat>(d, hn::ShiftLeft<16>(pairs)), to);
    store_lanes(d, decode<kFormat>(d, hn::And(pairs, hn::Set(di, -0x10000))), to + row_stride);
  }
}

// Transposes one block from each of kLanes columns.
template <Format kFormat>
HWY_INLINE void widen_square(const std::byte* from, int64_t column_stride, std::byte* to, int64_t row_stride) {
  const hn::RebindToUnsigned<Full> d32;
  const hn::Repartition<uint64_t, Full> d64;
  const auto a = load_blocks(d32, from, kBlockLanes * column_stride);
  const auto b = load_blocks(d32, from + column_stride, kBlockLanes * column_stride);
  const auto c = load_blocks(d32, from + 2 * column_stride, kBlockLanes * column_stride);
  const auto d = load_blocks(d32, from + 3 * column_stride, kBlockLanes * column_stride);
  const auto ab_low = hn::BitCast(d64, hn::InterleaveLower(d32, a, b));
  const auto ab_high = hn::BitCast(d64, hn::InterleaveUpper(d32, a, b));
  const auto cd_low = hn::BitCast(d64, hn::InterleaveLower(d32, c, d));
  const auto cd_high = hn::BitCast(d64, hn::InterleaveUpper(d32, c, d));
  const int64_t step = kFloatBytes / size_bytes(kFormat) * row_stride;
  store_rows<kFormat>(hn::InterleaveLower(d64, ab_low, cd_low), to, row_stride);
  store_rows<kFormat>(hn::InterleaveUpper(d64, ab_low, cd_low), to + step, row_stride);
  store_rows<kFormat>(hn::InterleaveLower(d64, ab_high, cd_high), to + 2 * step, row_stride);
  store_rows<kFormat>(hn::InterleaveUpper(d64, ab_high, cd_high), to + 3 * step, row_stride);
}

template <Format kFormat>
void widen_dense_columns(Source source, Size size, Result floats) {
  constexpr int64_t kRows = kBlockBytes / size_bytes(kFormat);
  if (size.rows < kRows) return convert_singly<kFormat, Format::F32>(source, size, floats);
  for (int64_t next_column = 0; next_column < size.columns; next_column += kLanes) {
    const int64_t column = std::min(next_column, size.columns - kLanes);
    for (int64_t next_row = 0; next_row < size.rows; next_row += kRows) {
      const int64_t row = std::min(next_row, size.rows - kRows);
      widen_square<kFormat>(source.at(row, column), source.column_stride, floats.at(row, column), floats.row_stride);
    }
  }
}
#endif

template <Format kFormat>
void widen_as(Source source, Size size, Result floats) {
  if (size.columns >= kLanes) {
    if (source.has_dense_rows()) return convert_dense_rows<kFormat, Format::F32>(source, size, floats);
    if (source.column_stride == 0) return widen_repeats<kFormat>(source, size, floats);
#if HWY_TARGET != HWY_SCALAR
    if (source.transposed().has_dense_rows()) return widen_dense_columns<kFormat>(source, size, floats);
#endif
  }
  convert_singly<kFormat, Format::F32>(source, size, floats);
}

template <Format kFormat>
void narrow_as(Source floats, Size size, Result result) {
  if (result.has_dense_rows()) return convert_dense_rows<Format::F32, kFormat>(floats, size, result);
  constexpr int64_t kBytes = size_bytes(kFormat);
  constexpr int64_t kStaged = 256;
  alignas(64) std::byte staged[kStaged * kBytes];
  for (int64_t row = 0; row < size.rows; ++row) {
    for (int64_t column = 0; column < size.columns; column += kStaged) {
      const int64_t count = std::min(kStaged, size.columns - column);
      convert_dense_rows<Format::F32, kFormat>(floats.from(row, column), {1, count}, {kFormat, staged, 0, kBytes});
      copy_runs(result.at(row, column), result.column_stride, staged, kBytes, count, kBytes);
    }
  }
}

}  // namespace

void widen_plane(const Source& source, Size size, const Result& floats) {
  with_source_format(source.format, [&](auto format) HWY_ATTR { widen_as<format.value>(source, size, floats); });
}

void narrow_plane(const Source& floats, Size size, const Result& result) {
  with_format(result.format, [&](auto format) HWY_ATTR { narrow_as<format.value>(floats, size, result); });
}

}  // namespace tilecast::tile_math::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast::tile_math::simd {

HWY_EXPORT(widen_plane);
HWY_EXPORT(narrow_plane);

void widen(const Source& source, Size size, const Result& floats) {
  HWY_DYNAMIC_DISPATCH(widen_plane)(source, size, floats);
}

void narrow(const Source& floats, Size size, const Result& result) {
  HWY_DYNAMIC_DISPATCH(narrow_plane)(floats, size, result);
}

}  // namespace tilecast::tile_math::simd
#endif
