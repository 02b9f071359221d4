// Mac: matrix products whose rows, columns and depth may each span several axes.
#pragma once

#include "tile_math/tile.h"

namespace tilecast::tile_math {

void mac(const Tile& tile);

}  // namespace tilecast::tile_math
