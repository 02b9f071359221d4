// Mac: matrix products whose rows, columns and depth may each span several axes.
#pragma once

#include <span>

#include "tile_math/tile.h"

namespace tilecast::tile_math {

void mac(const Tile& tile, std::span<const Upcoming> upcoming);

}  // namespace tilecast::tile_math
