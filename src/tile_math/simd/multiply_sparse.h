// Products whose left matrix is mostly zero, as after a ReLU. They skip those steps, and give the same bits as others.
#pragma once

#include "tile_math/simd/multiply.h"

namespace tilecast::tile_math::simd {

// A *mask* has a bit for each of so many steps of depth, set where a row, or one beside it, is not zero.
inline constexpr int64_t kMaskSteps = 64;
inline constexpr int64_t kMasksOfRow = kPanelDepth / kMaskSteps;

// The width of a sparse product's strips on this CPU.
int64_t sparse_columns();

// Masks the left panel, unless it has too few zeros to repay skipping them. `masks` has kMasksOfRow for each row.
bool find_sparse_steps(const Panels& panels, uint64_t* masks);

// As multiply_panels, for an unread strip of sparse_columns. `sums` is aligned room for its rows, rounded up to a
// multiple of kRowsAtOnce.
void multiply_sparse(const Panels& panels, const uint64_t* masks, float* sums, std::byte* totals,
                     const int64_t* row_offsets, bool accumulate);

}  // namespace tilecast::tile_math::simd
