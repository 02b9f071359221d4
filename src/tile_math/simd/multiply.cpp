#include "tile_math/simd/multiply.h"

#include "support/shape.h"
#include "tile_math/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tile_math/simd/multiply.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tile_math/simd/codec-inl.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define TILECAST_UNROLL _Pragma("GCC unroll 8")

HWY_BEFORE_NAMESPACE();
namespace tilecast::tile_math::simd::HWY_NAMESPACE {
namespace {

using Vector = hn::Vec<Full>;
constexpr int kStripVectors = kLanes == 1 ? 4 : 2;
constexpr int64_t kStripColumns = kStripVectors * kLanes;
static_assert(kStripColumns <= kMaxStripColumns);

template <int kRows>
void multiply_rows(const float* left, const float* right, int64_t depth, std::byte* totals, const int64_t* row_offsets,
                   bool accumulate) {
  const Full d;
  Vector sums[kRows][kStripVectors];
  TILECAST_UNROLL for (int row = 0; row < kRows; ++row) {
    __builtin_prefetch(totals + row_offsets[row]);
    TILECAST_UNROLL for (int part = 0; part < kStripVectors; ++part) sums[row][part] = hn::Zero(d);
  }
#pragma GCC unroll 4
  for (const float* end = left + depth; left != end; ++left, right += kStripColumns) {
    TILECAST_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vector factor = hn::Set(d, left[row * kLeftRowFloats]);
      TILECAST_UNROLL for (int part = 0; part < kStripVectors; ++part) {
        sums[row][part] = hn::MulAdd(factor, hn::Load(d, right + part * kLanes), sums[row][part]);
      }
    }
  }
  TILECAST_UNROLL for (int row = 0; row < kRows; ++row) {
    TILECAST_UNROLL for (int part = 0; part < kStripVectors; ++part) {
      std::byte* total = totals + row_offsets[row] + part * kLanes * kFloatBytes;
      store_lanes(d, accumulate ? hn::Add(sums[row][part], load_lanes(d, total)) : sums[row][part], total);
    }
  }
}

// Adds kSteps steps of depth, from `step` on, to one vector of each row's totals.
template <Format kFormat, int kSteps, class D>
HWY_INLINE void add_steps(D d, const Stream& stream, int64_t step, int64_t column) {
  const std::byte* from = stream.right.at(step, 0) + column * size_bytes(kFormat);
  hn::Vec<D> right[kSteps];
  TILECAST_UNROLL for (int i = 0; i < kSteps; ++i) right[i] = load<kFormat>(d, from + i * stream.right.row_stride);
  for (int64_t row = 0; row < stream.rows; ++row) {
    const float* left = stream.left + row * stream.depth + step;
    float* total = stream.totals + row * stream.columns + column;
    auto sum = hn::Mul(hn::Set(d, left[0]), right[0]);
    TILECAST_UNROLL for (int i = 1; i < kSteps; ++i) sum = hn::MulAdd(hn::Set(d, left[i]), right[i], sum);
    hn::StoreU(hn::Add(sum, hn::LoadU(d, total)), d, total);
  }
}

// Takes as many groups of kSteps as there are, and returns the step after them.
template <Format kFormat, int kSteps>
int64_t add_step_groups(const Stream stream, int64_t step) {
  for (; step + kSteps <= stream.depth; step += kSteps) {
    int64_t column = 0;
    for (; column + kLanes <= stream.columns; column += kLanes)
      add_steps<kFormat, kSteps>(Full(), stream, step, column);
    for (; column < stream.columns; ++column) add_steps<kFormat, kSteps>(Single(), stream, step, column);
  }
  return step;
}

// Dot products of every row with kColumns columns, over the steps from `begin` to `end`.
template <Format kFormat, int kRows, int kColumns, class D>
HWY_INLINE void add_dots(D d, const Stream& stream, int64_t column, int64_t begin, int64_t end) {
  hn::Vec<D> sums[kColumns][kRows];
  const std::byte* from[kColumns];
  TILECAST_UNROLL for (int i = 0; i < kColumns; ++i) {
    // Past the edge, the last column is done again and dropped.
    from[i] = stream.right.at(0, std::min(column + i, stream.columns - 1));
    TILECAST_UNROLL for (int row = 0; row < kRows; ++row) sums[i][row] = hn::Zero(d);
  }
  for (int64_t step = begin; step < end; step += hn::MaxLanes(d)) {
    TILECAST_UNROLL for (int i = 0; i < kColumns; ++i) {
      const auto right = load<kFormat>(d, from[i] + step * size_bytes(kFormat));
      TILECAST_UNROLL for (int row = 0; row < kRows; ++row) {
        sums[i][row] = hn::MulAdd(hn::LoadU(d, stream.left + row * stream.depth + step), right, sums[i][row]);
      }
    }
  }
  TILECAST_UNROLL for (int i = 0; i < kColumns; ++i) {
    if (column + i >= stream.columns) break;
    TILECAST_UNROLL for (int row = 0; row < kRows; ++row) {
      stream.totals[row * stream.columns + column + i] += hn::GetLane(hn::SumOfLanes(d, sums[i][row]));
    }
  }
}

template <Format kFormat, int kRows>
void add_all_dots(const Stream stream) {
  constexpr int kColumns = kRows <= 2 ? 4 : 2;
  const int64_t whole = stream.depth / kLanes * kLanes;
  for (int64_t column = 0; column < stream.columns; column += kColumns) {
    add_dots<kFormat, kRows, kColumns>(Full(), stream, column, 0, whole);
    if (whole < stream.depth) add_dots<kFormat, kRows, kColumns>(Single(), stream, column, whole, stream.depth);
  }
}

template <class D>
HWY_INLINE void add_integer_lanes(D d, const float* sums, std::byte* total, bool accumulate) {
  const hn::RebindToUnsigned<D> du;
  const auto whole = hn::BitCast(du, hn::ConvertTo(hn::RebindToSigned<D>(), hn::LoadU(d, sums)));
  store_lanes(du, accumulate ? hn::Add(whole, load_lanes(du, total)) : whole, total);
}

}  // namespace

void add_integers(const float* sums, Size size, std::byte* totals, const int64_t* row_offsets, int64_t column_stride,
                  bool accumulate) {
  const int64_t whole = column_stride == sizeof(int32_t) ? size.columns / kLanes * kLanes : 0;
  for (int64_t row = 0; row < size.rows; ++row, sums += kStripColumns) {
    std::byte* total = totals + row_offsets[row];
    for (int64_t column = 0; column < whole; column += kLanes) {
      add_integer_lanes(Full(), sums + column, total + column * column_stride, accumulate);
    }
    for (int64_t column = whole; column < size.columns; ++column) {
      add_integer_lanes(Single(), sums + column, total + column * column_stride, accumulate);
    }
  }
}

int64_t strip_width() { return kStripColumns; }

void multiply_strip(const Panels& panels, std::byte* totals, const int64_t* row_offsets, bool accumulate) {
  static constexpr std::array kByRows = {multiply_rows<1>, multiply_rows<2>, multiply_rows<3>,
                                         multiply_rows<4>, multiply_rows<5>, multiply_rows<6>};
  static_assert(kByRows.size() == kRowsAtOnce);
  // Groups of nearly equal size, because one of very few rows would wait on its own sums.
  const int64_t groups = ceil_div(panels.rows, kRowsAtOnce);
  const int64_t least = panels.rows / groups;
  const int64_t larger_groups = panels.rows % groups;
  for (int64_t group = 0, row = 0; group < groups; ++group) {
    const int64_t rows = least + (group < larger_groups ? 1 : 0);
    kByRows[rows - 1](panels.left + row * kLeftRowFloats, panels.right, panels.depth, totals, row_offsets + row,
                      accumulate);
    row += rows;
  }
}

void stream_columns(const Stream& stream) {
  with_format(stream.right.format, [&](auto format) HWY_ATTR {
    add_step_groups<format.value, 1>(stream, add_step_groups<format.value, 8>(stream, 0));
  });
}

void stream_depth(const Stream& stream) {
  with_format(stream.right.format, [&](auto format) HWY_ATTR {
    constexpr Format kFormat = decltype(format)::value;
    constexpr std::array kByRows = {add_all_dots<kFormat, 1>, add_all_dots<kFormat, 2>, add_all_dots<kFormat, 3>,
                                    add_all_dots<kFormat, 4>};
    static_assert(kByRows.size() == kFewRows);
    kByRows[stream.rows - 1](stream);
  });
}

}  // namespace tilecast::tile_math::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast::tile_math::simd {

HWY_EXPORT(strip_width);
HWY_EXPORT(multiply_strip);
HWY_EXPORT(add_integers);
HWY_EXPORT(stream_columns);
HWY_EXPORT(stream_depth);

int64_t strip_columns() { return HWY_DYNAMIC_DISPATCH(strip_width)(); }

void multiply_panels(const Panels& panels, std::byte* totals, const int64_t* row_offsets, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(multiply_strip)(panels, totals, row_offsets, accumulate);
}

void add_to_integers(const float* sums, Size size, std::byte* totals, const int64_t* row_offsets, int64_t column_stride,
                     bool accumulate) {
  HWY_DYNAMIC_DISPATCH(add_integers)(sums, size, totals, row_offsets, column_stride, accumulate);
}

void stream_along_columns(const Stream& stream) { HWY_DYNAMIC_DISPATCH(stream_columns)(stream); }

void stream_along_depth(const Stream& stream) { HWY_DYNAMIC_DISPATCH(stream_depth)(stream); }

}  // namespace tilecast::tile_math::simd
#endif
