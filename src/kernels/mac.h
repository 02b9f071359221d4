// Mac: matrix products whose rows, columns and depth may each span several axes.
#pragma once

#include "kernels/tile.h"

namespace tilecast::kernels {

void mac(const Tile& tile);

}  // namespace tilecast::kernels
