// The inner loops of matrix products: totals (rows x columns) += left (rows x depth) * right (depth x columns).
#pragma once

#include "tile_math/plane.h"
#include "tile_math/read_ahead.h"

namespace tilecast::tile_math::simd {

inline constexpr int64_t kMostRowsAtOnce = 12;
inline constexpr int64_t kPanelDepth = 256;  // a right panel stays in the first-level cache
// The extra cache line keeps the rows of a left panel in different cache sets.
inline constexpr int64_t kLeftRowFloats = kPanelDepth + 16;
inline constexpr int64_t kMaxStripColumns = 32;
// A right matrix is fetched so many steps before it is widened.
inline constexpr int64_t kStepsAhead = 16;

// The width of a right panel on this CPU.
int64_t strip_columns();
// The fewest rows with which a right panel can be filled while it is multiplied.
int64_t rows_to_fill();

// Rows of strip_columns() adjacent elements in a vector format.
struct Strip {
  Format format = Format::F32;
  const std::byte* data = nullptr;
  const int64_t* row_offsets = nullptr;  // with kStepsAhead more than the depth
};

struct Panels {
  const float* left;  // rows of kLeftRowFloats
  float* right;       // rows of strip_columns(), aligned to 64 bytes
  int64_t rows;
  int64_t depth;
  Strip unread;  // if it has data, the right panel is still to be filled from it
  ReadAhead* read_ahead;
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
