// Map: element-by-element arithmetic on a tile.
#pragma once

#include "kernels/tile.h"

namespace tilecast::kernels {

void map(const Tile& tile);

}  // namespace tilecast::kernels
