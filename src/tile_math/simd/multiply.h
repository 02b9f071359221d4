// The inner loops of matrix products: totals (rows x columns) += left (rows x depth) * right (depth x columns).
#pragma once

#include "tile_math/plane.h"

namespace tilecast::tile_math::simd {

inline constexpr int64_t kRowsAtOnce = 6;    // by two vectors: twelve totals fill the registers of AVX2
inline constexpr int64_t kPanelDepth = 256;  // a right panel stays in the first-level cache
// The extra cache line keeps the rows of a left panel in different cache sets.
inline constexpr int64_t kLeftRowFloats = kPanelDepth + 16;
inline constexpr int64_t kMaxStripColumns = 32;

// The width of a right panel on this CPU.
int64_t strip_columns();

struct Panels {
  const float* left;   // rows of kLeftRowFloats
  const float* right;  // rows of strip_columns(), aligned to 64 bytes
  int64_t rows;
  int64_t depth;
};

// Row i of the totals is strip_columns() floats at `totals + row_offsets[i]`.
void multiply_panels(const Panels& panels, std::byte* totals, const int64_t* row_offsets, bool accumulate);
// Adds whole numbers, in rows of strip_columns(), to int32 totals that wrap. Row i of those starts as above.
void add_to_integers(const float* sums, Size size, std::byte* totals, const int64_t* row_offsets, int64_t column_stride,
                     bool accumulate);

inline constexpr int64_t kFewRows = 4;

// A product of at most kFewRows rows, whose right matrix is read where it lies, in a vector format.
struct Stream {
  const float* left;  // dense
  Source right;
  float* totals;  // dense
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

// Each is named for the direction in which the right matrix must be dense.
void stream_along_columns(const Stream& stream);
void stream_along_depth(const Stream& stream);

}  // namespace tilecast::tile_math::simd
