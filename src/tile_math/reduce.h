// Reduce: folds a tile along the axes where the result's stride is 0.
#pragma once

#include "tile_math/tile.h"

namespace tilecast::tile_math {

void reduce(const Tile& tile);

}  // namespace tilecast::tile_math
