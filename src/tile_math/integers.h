// Map and Reduce on 64-bit integers, one element at a time.
#pragma once

#include "tile_math/tile.h"

namespace tilecast::tile_math {

void map_integers(const Tile& tile);
void reduce_integers(const Tile& tile);

}  // namespace tilecast::tile_math
