// The inner loops of matrix products: totals (rows x columns) += left (rows x depth) * right (depth x columns).
#pragma once

#include "tile_math/plane.h"
#include "tile_math/read_ahead.h"

namespace tilecast::tile_math::simd {

inline constexpr int64_t kLineFloats = kLineBytes / kFloatBytes;
inline constexpr int64_t kRowsAtOnce = 6;
inline constexpr int64_t kRowsToFill = 4;  // are multiplied while a right panel is filled
inline constexpr int64_t kPanelDepth = 256;
inline constexpr int64_t kMaxStripColumns = 64;
// A right matrix is fetched so many steps before it is multiplied.
inline constexpr int64_t kStepsAhead = 20;

// The width of the next right panel on this CPU, when so many columns are left.
int64_t strip_columns(int64_t columns);

// Rows of adjacent elements in a vector format, as many as the widest panel has.
struct Strip {
  Format format = Format::F32;
  const std::byte* data = nullptr;
  const int64_t* row_offsets = nullptr;  // with kStepsAhead more than the depth
};

struct Panels {
  const std::byte* left;     // floats, in dense rows
  const int64_t* left_rows;  // their offsets
  float* right;              // dense and aligned to 64 bytes, with room for kStepsAhead more rows
  int64_t rows;
  int64_t columns;  // from strip_columns
  int64_t depth;
  Strip unread;  // if it has data, the right panel is still to be filled from it
  ReadAhead* read_ahead;
};

// Row i of the totals is `columns` floats at `totals + row_offsets[i]`.
void multiply_panels(const Panels& panels, std::byte* totals, const int64_t* row_offsets, bool accumulate);
// Adds whole numbers, in rows as wide as their panel, to int32 totals that wrap. Row i of those starts as above.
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
