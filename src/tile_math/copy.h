// Strided copies that leave every bit as it is.
#pragma once

#include "tile_math/tile.h"

namespace tilecast::tile_math {

// Copies `count` runs of adjacent bytes, in order. Strides are in bytes.
void copy_runs(std::byte* to, int64_t to_stride, const std::byte* from, int64_t from_stride, int64_t count,
               int64_t run_bytes);

// result = the first source.
void copy(const Tile& tile);

// result = the first source inside the window, and the second outside.
void load_window(const Tile& tile, const Axes& begin, const Axes& end);

}  // namespace tilecast::tile_math
