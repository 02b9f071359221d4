// Reduce: folds a tile along the axes where the result's stride is 0.
#pragma once

#include "kernels/tile.h"

namespace tilecast::kernels {

void reduce(const Tile& tile);

}  // namespace tilecast::kernels
