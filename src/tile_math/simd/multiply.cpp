#include "tile_math/simd/multiply.h"

#include <algorithm>
#include <array>
#include <utility>

#include "support/shape.h"
#include "tile_math/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tile_math/simd/multiply.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tile_math/simd/codec-inl.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define TILECAST_UNROLL _Pragma("GCC unroll 12")

HWY_BEFORE_NAMESPACE();
namespace tilecast::tile_math::simd::HWY_NAMESPACE {
namespace {

using Vector = hn::Vec<Full>;
constexpr int kStripVectors = kLanes == 1 ? 4 : 2;
constexpr int64_t kStripColumns = kStripVectors * kLanes;
static_assert(kStripColumns <= kMaxStripColumns);

// The sums take three quarters of the vector registers, or half while others are needed for converting.
constexpr int kRowsAtOnce = HWY_TARGET == HWY_AVX3 ? kMostRowsAtOnce : kMostRowsAtOnce / 2;
constexpr int kRowsToFill = kRowsAtOnce * 2 / 3;
// Of depth, for each cache line that is read ahead.
constexpr int kStepsPerLine = HWY_TARGET == HWY_AVX3 ? 2 : 4;

struct Totals {
  std::byte* data;
  const int64_t* row_offsets;
  bool accumulate;
};

// A few rows of a strip's totals, in registers.
template <int kRows>
class Sums {
 public:
  HWY_INLINE explicit Sums(const Totals& totals) {
    TILECAST_UNROLL for (int row = 0; row < kRows; ++row) {
      const std::byte* total = totals.data + totals.row_offsets[row];
      __builtin_prefetch(total);
      __builtin_prefetch(total + (kStripColumns - 1) * kFloatBytes);
      TILECAST_UNROLL for (int part = 0; part < kStripVectors; ++part) sums_[row][part] = hn::Zero(Full());
    }
  }

  HWY_INLINE void add_step(const float* left, const Vector (&right)[kStripVectors]) {
    TILECAST_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vector factor = hn::Set(Full(), left[row * kLeftRowFloats]);
      TILECAST_UNROLL for (int part = 0; part < kStripVectors; ++part) {
        sums_[row][part] = hn::MulAdd(factor, right[part], sums_[row][part]);
      }
    }
  }

  HWY_INLINE void add_step(const float* left, const float* right) {
    Vector parts[kStripVectors];
    TILECAST_UNROLL for (int part = 0; part < kStripVectors; ++part) parts[part] =
        hn::Load(Full(), right + part * kLanes);
    add_step(left, parts);
  }

  template <int... kSteps>
  HWY_INLINE void add_steps(const float* left, const float* right, std::integer_sequence<int, kSteps...> /*steps*/) {
    (add_step(left + kSteps, right + kSteps * kStripColumns), ...);
  }

  HWY_INLINE void store(const Totals& totals) const {
    const Full d;
    TILECAST_UNROLL for (int row = 0; row < kRows; ++row) {
      std::byte* first = totals.data + totals.row_offsets[row];
      TILECAST_UNROLL for (int part = 0; part < kStripVectors; ++part) {
        std::byte* total = first + part * kLanes * kFloatBytes;
        store_lanes(d, totals.accumulate ? hn::Add(sums_[row][part], load_lanes(d, total)) : sums_[row][part], total);
      }
    }
  }

 private:
  Vector sums_[kRows][kStripVectors];
};

template <int kRows>
void multiply_rows(const float* left, const float* right, int64_t depth, const Trail trail, const Totals totals) {
  Sums<kRows> sums(totals);
  const float* end = left + depth;
  const float* whole = end - depth % kStepsPerLine;
  for (int64_t ahead = 0; left != whole; left += kStepsPerLine, right += kStepsPerLine * kStripColumns) {
    __builtin_prefetch(trail.first + ahead, 0, 2);
    ahead = std::min(ahead + trail.stride, trail.last);
    sums.add_steps(left, right, std::make_integer_sequence<int, kStepsPerLine>());
  }
#pragma GCC unroll 1
  for (; left != end; ++left, right += kStripColumns) sums.add_step(left, right);
  sums.store(totals);
}

template <int... kFewer>
constexpr auto multipliers_by_rows(std::integer_sequence<int, kFewer...> /*counts*/) {
  return std::array{multiply_rows<kFewer + 1>...};
}

// Converting waits on memory and multiplying does not, so together they take little longer than one.
template <Format kFormat>
HWY_NOINLINE void fill_and_multiply(const Panels panels, const Totals totals) {
  Sums<kRowsToFill> sums(totals);
  const Strip& strip = panels.unread;
  float* right = panels.right;
  for (int64_t step = 0; step < panels.depth; ++step, right += kStripColumns) {
    const std::byte* later = strip.data + strip.row_offsets[step + kStepsAhead];
    __builtin_prefetch(later + (kStripColumns - 1) * size_bytes(kFormat));
    const std::byte* from = strip.data + strip.row_offsets[step];
    Vector parts[kStripVectors];
    TILECAST_UNROLL for (int part = 0; part < kStripVectors; ++part) {
      parts[part] = load<kFormat>(Full(), from + part * kLanes * size_bytes(kFormat));
      hn::Store(parts[part], Full(), right + part * kLanes);
    }
    sums.add_step(panels.left + step, parts);
  }
  sums.store(totals);
}

// Adds kSteps steps of depth, from `step` on, to one vector of each row's totals.
template <Format kFormat, int kSteps>
HWY_INLINE void add_steps(const Stream& stream, int64_t step, int64_t column) {
  const Full d;
  const std::byte* from = stream.right.at(step, 0) + column * size_bytes(kFormat);
  Vector right[kSteps];
  TILECAST_UNROLL for (int i = 0; i < kSteps; ++i) right[i] = load<kFormat>(d, from + i * stream.right.row_stride);
  for (int64_t row = 0; row < stream.rows; ++row) {
    const float* left = stream.left + row * stream.depth + step;
    float* total = stream.totals + row * stream.columns + column;
    auto sum = hn::Mul(hn::Set(d, left[0]), right[0]);
    TILECAST_UNROLL for (int i = 1; i < kSteps; ++i) sum = hn::MulAdd(hn::Set(d, left[i]), right[i], sum);
    hn::StoreU(hn::Add(sum, hn::LoadU(d, total)), d, total);
  }
}

// Adds the steps from `begin` to `end` to the columns from `first` on, an element at a time.
template <Format kFormat>
HWY_NOINLINE void add_singly(const Stream& stream, int64_t begin, int64_t end, int64_t first) {
  const Single d;
  for (int64_t column = first; column < stream.columns; ++column) {
    for (int64_t row = 0; row < stream.rows; ++row) {
      auto sum = hn::Set(d, -0.0f);
      for (int64_t step = begin; step < end; ++step) {
        const auto right = load<kFormat>(d, stream.right.at(step, column));
        sum = hn::MulAdd(hn::Set(d, stream.left[row * stream.depth + step]), right, sum);
      }
      stream.totals[row * stream.columns + column] += hn::GetLane(sum);
    }
  }
}

// Takes as many groups of kSteps as there are, and returns the step after them.
template <Format kFormat, int kSteps>
int64_t add_step_groups(const Stream stream, int64_t step) {
  for (; step + kSteps <= stream.depth; step += kSteps) {
    int64_t column = 0;
    for (; column + kLanes <= stream.columns; column += kLanes) add_steps<kFormat, kSteps>(stream, step, column);
    if (column < stream.columns) add_singly<kFormat>(stream, step, step + kSteps, column);
  }
  return step;
}

// Dot products of every row with kColumns columns, over the steps before `end`.
template <Format kFormat, int kRows, int kColumns>
HWY_INLINE void add_dots(const Stream& stream, int64_t column, int64_t end) {
  const Full d;
  Vector sums[kColumns][kRows];
  const std::byte* from[kColumns];
  TILECAST_UNROLL for (int i = 0; i < kColumns; ++i) {
    // Past the edge, the last column is done again and dropped.
    from[i] = stream.right.at(0, std::min(column + i, stream.columns - 1));
    TILECAST_UNROLL for (int row = 0; row < kRows; ++row) sums[i][row] = hn::Zero(d);
  }
  for (int64_t step = 0; step < end; step += kLanes) {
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
    add_dots<kFormat, kRows, kColumns>(stream, column, whole);
  }
  if (whole < stream.depth) add_singly<kFormat>(stream, whole, stream.depth, 0);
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

int64_t filling_rows() { return kRowsToFill; }

void multiply_strip(const Panels& panels, std::byte* totals, const int64_t* row_offsets, bool accumulate) {
  static constexpr auto kByRows = multipliers_by_rows(std::make_integer_sequence<int, kRowsAtOnce>());
  int64_t row = 0;
  if (panels.unread.data != nullptr) {
    with_format(panels.unread.format, [&](auto format) HWY_ATTR {
      fill_and_multiply<format.value>(panels, {totals, row_offsets, accumulate});
    });
    row = kRowsToFill;
  }
  // Groups of nearly equal size, because one of very few rows would wait on its own sums.
  for (int64_t groups = ceil_div(panels.rows - row, kRowsAtOnce); groups > 0; --groups) {
    const int64_t rows = (panels.rows - row) / groups;
    kByRows[rows - 1](panels.left + row * kLeftRowFloats, panels.right, panels.depth,
                      panels.read_ahead->take(panels.depth / kStepsPerLine), {totals, row_offsets + row, accumulate});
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
HWY_EXPORT(filling_rows);
HWY_EXPORT(multiply_strip);
HWY_EXPORT(add_integers);
HWY_EXPORT(stream_columns);
HWY_EXPORT(stream_depth);

int64_t strip_columns() { return HWY_DYNAMIC_DISPATCH(strip_width)(); }

int64_t rows_to_fill() { return HWY_DYNAMIC_DISPATCH(filling_rows)(); }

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
