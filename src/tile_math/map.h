// Map: element-by-element arithmetic on a tile.
#pragma once

#include "tile_math/tile.h"

namespace tilecast::tile_math {

void map(const Tile& tile);

}  // namespace tilecast::tile_math
