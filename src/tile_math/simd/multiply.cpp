#include "tile_math/simd/multiply.h"

#include <algorithm>
#include <array>

#include "support/shape.h"
#include "tile_math/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tile_math/simd/multiply.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tile_math/simd/codec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::tile_math::simd::HWY_NAMESPACE {
namespace {

using Vector = hn::Vec<Full>;
// The sums of a wide strip take three quarters of the vector registers, or half while others are needed for converting.
constexpr int kNarrowVectors = kLanes == 1 ? 4 : 2;
constexpr int kWideVectors = HWY_TARGET == HWY_AVX3 ? 4 : kNarrowVectors;
static_assert(kWideVectors * kLanes <= kMaxStripColumns);

constexpr int kStepsInFront = 4;
// For so many steps of depth, so many cache lines are read ahead.
constexpr int kStepsAtOnce = 16;
constexpr int kLinesAtOnce = HWY_TARGET == HWY_AVX3 ? 8 : 4;
constexpr int kUnrolledSteps = HWY_TARGET == HWY_AVX2 ? 4 : 1;

struct Totals {
  std::byte* data;
  const int64_t* row_offsets;
  bool accumulate;
};

// A few rows of a strip's totals, in registers.
template <int kRows, int kVectors>
class Sums {
 public:
  HWY_INLINE Sums(const Panels& panels, int64_t first_row, const Totals& totals) {
    TILECAST_UNROLL for (int row = 0; row < kRows; ++row) {
      left_[row] = reinterpret_cast<const float*>(panels.left + panels.left_rows[first_row + row]);
      const std::byte* total = totals.data + totals.row_offsets[row];
      TILECAST_UNROLL for (int part = 0; part < kVectors; ++part) {
        if (part * kLanes % kLineFloats == 0) __builtin_prefetch(total + part * kLanes * kFloatBytes);
        sums_[row][part] = hn::Zero(Full());
      }
    }
  }

  HWY_INLINE void add_step(int64_t step, const float* right) {
    TILECAST_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vector factor = hn::Set(Full(), left_[row][step]);
      TILECAST_UNROLL for (int part = 0; part < kVectors; ++part) {
        sums_[row][part] = hn::MulAdd(factor, hn::Load(Full(), right + part * kLanes), sums_[row][part]);
      }
    }
  }

  HWY_INLINE void store(const Totals& totals) const {
    const Full d;
    TILECAST_UNROLL for (int row = 0; row < kRows; ++row) {
      std::byte* first = totals.data + totals.row_offsets[row];
      TILECAST_UNROLL for (int part = 0; part < kVectors; ++part) {
        std::byte* total = first + part * kLanes * kFloatBytes;
        store_lanes(d, totals.accumulate ? hn::Add(sums_[row][part], load_lanes(d, total)) : sums_[row][part], total);
      }
    }
  }

 private:
  const float* left_[kRows];
  Vector sums_[kRows][kVectors];
};

template <int kRows, int kVectors>
void multiply_rows(const Panels& panels, int64_t first_row, const Totals& all) {
  const Totals totals{all.data, all.row_offsets + first_row, all.accumulate};
  Sums<kRows, kVectors> sums(panels, first_row, totals);
  const int64_t depth = panels.depth;
  const float* right = panels.right;
  Trail trail = panels.read_ahead->take(ceil_div(depth, kStepsAtOnce) * kLinesAtOnce);
  for (int64_t step = 0; step < depth; trail.lines -= kLinesAtOnce) {
    int64_t end = depth;
    if (trail.lines > 0) {
      trail.fetch<kLinesAtOnce>();
      end = std::min(depth, step + kStepsAtOnce);
    }
    // Were the count a constant, GCC would interleave the steps and run out of registers.
#pragma GCC unroll kUnrolledSteps
    for (; step < end; ++step, right += kVectors * kLanes) sums.add_step(step, right);
  }
  sums.store(totals);
}

template <int kVectors>
constexpr std::array kMultipliersByRows = {multiply_rows<1, kVectors>, multiply_rows<2, kVectors>,
                                           multiply_rows<3, kVectors>, multiply_rows<4, kVectors>,
                                           multiply_rows<5, kVectors>, multiply_rows<6, kVectors>};

// Converting waits on memory and multiplying does not, so together they take little longer than one. The converting
// stays a few steps in front.
template <Format kFormat>
HWY_NOINLINE void fill_and_multiply(const Panels& panels, const Totals& totals) {
  constexpr int64_t kStripColumns = kWideVectors * kLanes;
  Sums<kRowsToFill, kWideVectors> sums(panels, 0, totals);
  const Strip strip = panels.unread;
  float* right = panels.right;
  for (int64_t step = 0, end = panels.depth + kStepsInFront; step < end; ++step, right += kStripColumns) {
    const std::byte* later = strip.data + strip.row_offsets[step + kStepsAhead - kStepsInFront];
    TILECAST_UNROLL for (int64_t at = kStripColumns * size_bytes(kFormat); at > 0; at -= kLineFloats * kFloatBytes) {
      __builtin_prefetch(later + at - 1);
    }
    const std::byte* from = strip.data + strip.row_offsets[step];
    TILECAST_UNROLL for (int part = 0; part < kWideVectors; ++part) {
      hn::Store(load<kFormat>(Full(), from + part * kLanes * size_bytes(kFormat)), Full(), right + part * kLanes);
    }
    if (step >= kStepsInFront) sums.add_step(step - kStepsInFront, right - kStepsInFront * kStripColumns);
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

int64_t strip_width(int64_t columns) {
  return (columns > kNarrowVectors * kLanes ? kWideVectors : kNarrowVectors) * kLanes;
}

void add_integers(const float* sums, Size size, std::byte* totals, const int64_t* row_offsets, int64_t column_stride,
                  bool accumulate) {
  const int64_t whole = column_stride == sizeof(int32_t) ? size.columns / kLanes * kLanes : 0;
  for (int64_t row = 0; row < size.rows; ++row, sums += strip_width(size.columns)) {
    std::byte* total = totals + row_offsets[row];
    for (int64_t column = 0; column < whole; column += kLanes) {
      add_integer_lanes(Full(), sums + column, total + column * column_stride, accumulate);
    }
    for (int64_t column = whole; column < size.columns; ++column) {
      add_integer_lanes(Single(), sums + column, total + column * column_stride, accumulate);
    }
  }
}

void multiply_strip(const Panels& panels, std::byte* totals, const int64_t* row_offsets, bool accumulate) {
  static constexpr std::array kByWidth = {kMultipliersByRows<kNarrowVectors>, kMultipliersByRows<kWideVectors>};
  const auto& by_rows = kByWidth[panels.columns == kWideVectors * kLanes ? 1 : 0];
  static_assert(kMultipliersByRows<kWideVectors>.size() == kRowsAtOnce);
  // By reference, since copying a struct that was just written waits for every store before it.
  const Totals all{totals, row_offsets, accumulate};
  int64_t row = 0;
  if (panels.unread.data != nullptr) {
    with_format(panels.unread.format, [&](auto format) HWY_ATTR { fill_and_multiply<format.value>(panels, all); });
    row = kRowsToFill;
  }
  // The last two groups are of nearly equal size, because one of very few rows would wait on its own sums.
  for (int64_t left = panels.rows - row; left > 0; left = panels.rows - row) {
    const int64_t rows = left <= kRowsAtOnce ? left : std::min(kRowsAtOnce, (left + 1) / 2);
    by_rows[rows - 1](panels, row, all);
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

int64_t strip_columns(int64_t columns) { return HWY_DYNAMIC_DISPATCH(strip_width)(columns); }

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
