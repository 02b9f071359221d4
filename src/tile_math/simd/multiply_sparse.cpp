#include "tile_math/simd/multiply_sparse.h"

#include <algorithm>
#include <bit>

#include "support/shape.h"
#include "tile_math/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tile_math/simd/multiply_sparse.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tile_math/simd/codec-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilecast::tile_math::simd::HWY_NAMESPACE {
namespace {

constexpr int kSumVectors = std::min<int>(8, kMaxStripColumns / kLanes);
constexpr int64_t kColumns = kSumVectors * kLanes;
// A *bundle* of rows has its sums in registers, and takes the steps that any of them needs. The multipliers stay busy
// only with eight sums that do not wait for each other. Neighbouring pixels have most of their zeros in common.
constexpr int kBundleRows = kSumVectors == 8 ? 1 : 3;
static_assert(kRowsAtOnce % kBundleRows == 0);
// Above this share of steps that cannot be skipped, a dense product is faster.
constexpr double kMostDensity = kBundleRows == 1 ? 0.7 : 0.8;
constexpr int64_t kSampledBundles = 4;
constexpr int kLinesOfBundle = 6 * kBundleRows;  // are read ahead while one mask is multiplied

uint64_t first_bits(int64_t count) { return count >= kMaskSteps ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

// Past the last row, that one is taken again.
const float* left_row(const Panels& panels, int64_t row) {
  return reinterpret_cast<const float*>(panels.left + panels.left_rows[std::min(row, panels.rows - 1)]);
}

// Returns how many steps are not zero.
int64_t mask_bundle(const Panels& panels, int64_t first_row, uint64_t* masks) {
  const Full d;
  const float* left[kBundleRows];
  TILECAST_UNROLL for (int row = 0; row < kBundleRows; ++row) left[row] = left_row(panels, first_row + row);
  int64_t count = 0;
  for (int64_t first = 0; first < panels.depth; first += kMaskSteps, ++masks) {
    uint64_t zeros = 0;
    TILECAST_UNROLL for (int64_t step = 0; step < kMaskSteps; step += kLanes) {
      auto any = hn::Zero(d);
      TILECAST_UNROLL for (const float* row : left) any = hn::Or(any, hn::LoadU(d, row + first + step));
      uint8_t bits[8] = {};
      hn::StoreMaskBits(d, hn::Eq(any, hn::Zero(d)), bits);
      zeros |= (bits[0] | (kLanes > 8 ? uint64_t{bits[1]} << 8 : 0)) << step;
    }
    *masks = ~zeros & first_bits(panels.depth - first);
    count += std::popcount(*masks);
  }
  return count;
}

// Returns whether all is finite.
template <Format kFormat>
bool fill_right(const Strip strip, int64_t first, int64_t steps, float* right) {
  const Full d;
  hn::Vec<Full> zeros[2] = {hn::Zero(d), hn::Zero(d)};
  for (int64_t step = first; step < first + steps; ++step, right += kColumns) {
    const std::byte* later = strip.data + strip.row_offsets[step + kStepsAhead];
    TILECAST_UNROLL for (int64_t at = kColumns * size_bytes(kFormat); at > 0; at -= kLineBytes) {
      __builtin_prefetch(later + at - 1);
    }
    const std::byte* from = strip.data + strip.row_offsets[step];
    TILECAST_UNROLL for (int part = 0; part < kSumVectors; ++part) {
      const auto values = load<kFormat>(d, from + part * kLanes * size_bytes(kFormat));
      hn::Store(values, d, right + part * kLanes);
      zeros[part % 2] = hn::Or(zeros[part % 2], hn::Mul(values, hn::Zero(d)));
    }
  }
  return hn::AllTrue(d, hn::Eq(hn::Or(zeros[0], zeros[1]), hn::Zero(d)));
}

struct Block {
  int64_t first = 0;    // step
  uint64_t always = 0;  // the steps that no row may skip
  const uint64_t* masks = nullptr;
  float* sums = nullptr;
  std::byte* totals = nullptr;  // null unless this is the last block
  const int64_t* row_offsets = nullptr;
  bool accumulate = false;
};

HWY_NOINLINE void multiply_block(const Panels panels, const Block block) {
  const Full d;
  for (int64_t first_row = 0; first_row < panels.rows; first_row += kBundleRows) {
    if (Trail trail = panels.read_ahead->take(kLinesOfBundle); trail.lines > 0) trail.fetch<kLinesOfBundle>();
    float* kept = block.sums + first_row * kColumns;
    const float* left[kBundleRows];
    hn::Vec<Full> sums[kBundleRows][kSumVectors];
    TILECAST_UNROLL for (int row = 0; row < kBundleRows; ++row) {
      left[row] = left_row(panels, first_row + row) + block.first;
      const float* next = left_row(panels, first_row + kBundleRows + row) + block.first;
      TILECAST_UNROLL for (int64_t step = 0; step < kMaskSteps; step += kLineFloats) __builtin_prefetch(next + step);
      TILECAST_UNROLL for (int part = 0; part < kSumVectors; ++part) {
        sums[row][part] = block.first == 0 ? hn::Zero(d) : hn::Load(d, kept + row * kColumns + part * kLanes);
      }
    }
    for (uint64_t mask = block.masks[first_row * kMasksOfRow] | block.always; mask != 0; mask &= mask - 1) {
      const size_t step = hwy::Num0BitsBelowLS1Bit_Nonzero64(mask);
      const float* right = panels.right + step * kColumns;
      TILECAST_UNROLL for (int row = 0; row < kBundleRows; ++row) {
        const auto factor = hn::Set(d, left[row][step]);
        TILECAST_UNROLL for (int part = 0; part < kSumVectors; ++part) {
          sums[row][part] = hn::MulAdd(factor, hn::Load(d, right + part * kLanes), sums[row][part]);
        }
      }
    }
    TILECAST_UNROLL for (int row = 0; row < kBundleRows; ++row) {
      if (block.totals == nullptr) {
        TILECAST_UNROLL for (int part = 0; part < kSumVectors; ++part) {
          hn::Store(sums[row][part], d, kept + row * kColumns + part * kLanes);
        }
      } else if (first_row + row < panels.rows) {
        std::byte* total = block.totals + block.row_offsets[first_row + row];
        TILECAST_UNROLL for (int part = 0; part < kSumVectors; ++part, total += kLanes * kFloatBytes) {
          store_lanes(d, block.accumulate ? hn::Add(sums[row][part], load_lanes(d, total)) : sums[row][part], total);
        }
      }
    }
  }
}

}  // namespace

int64_t sparse_width() { return kColumns; }

bool mask_panel(const Panels& panels, uint64_t* masks) {
  int64_t steps = 0;
  for (int64_t sample = 0; sample < kSampledBundles; ++sample) {
    steps += mask_bundle(panels, (2 * sample + 1) * panels.rows / (2 * kSampledBundles), masks);
  }
  if (real(steps) > kMostDensity * real(kSampledBundles * panels.depth)) return false;
  for (int64_t row = 0; row < panels.rows; row += kBundleRows) mask_bundle(panels, row, masks + row * kMasksOfRow);
  return true;
}

void multiply_masked(const Panels& panels, const uint64_t* masks, float* sums, std::byte* totals,
                     const int64_t* row_offsets, bool accumulate) {
  for (int64_t first = 0; first < panels.depth; first += kMaskSteps, ++masks) {
    const int64_t steps = std::min(kMaskSteps, panels.depth - first);
    bool is_finite = false;
    with_format(panels.unread.format, [&](auto format) HWY_ATTR {
      is_finite = fill_right<format.value>(panels.unread, first, steps, panels.right);
    });
    // Zero times infinity is not zero.
    multiply_block(panels, {first, is_finite ? 0 : first_bits(steps), masks, sums,
                            first + steps == panels.depth ? totals : nullptr, row_offsets, accumulate});
  }
}

}  // namespace tilecast::tile_math::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast::tile_math::simd {

HWY_EXPORT(sparse_width);
HWY_EXPORT(mask_panel);
HWY_EXPORT(multiply_masked);

int64_t sparse_columns() { return HWY_DYNAMIC_DISPATCH(sparse_width)(); }

bool find_sparse_steps(const Panels& panels, uint64_t* masks) {
  return HWY_DYNAMIC_DISPATCH(mask_panel)(panels, masks);
}

void multiply_sparse(const Panels& panels, const uint64_t* masks, float* sums, std::byte* totals,
                     const int64_t* row_offsets, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(multiply_masked)(panels, masks, sums, totals, row_offsets, accumulate);
}

}  // namespace tilecast::tile_math::simd
#endif
