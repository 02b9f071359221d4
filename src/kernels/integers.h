// Map and Reduce on 64-bit integers, one element at a time.
#pragma once

#include "kernels/tile.h"

namespace tilecast::kernels {

void map_integers(const Tile& tile);
void reduce_integers(const Tile& tile);

}  // namespace tilecast::kernels
