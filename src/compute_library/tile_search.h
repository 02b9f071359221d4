// Chooses each engine's share of a kernel, and the tiles in which it walks that share.
#pragma once

#include <optional>
#include <vector>

#include "compute_library/library.h"
#include "compute_library/tile_cost.h"

namespace tilecast {

// The most promising few, best first, with rough times.
std::vector<Spread> rank_spreads(const TileCostModel& model);

// In each engine.
int64_t preloaded_bytes(const Kernel& kernel, const Shape& share);

// What DRAM moves beyond the weights themselves, when it reads each engine's part in whole bursts.
double wasted_dram_ns(const Target& target, const Kernel& kernel, const Shape& share);

// Fills in a tiling's spread and tile.
Tiling choose_tiles(const TileCostModel& model);

// The best tile for a given share, unless none fits or its weights do not.
std::optional<Shape> choose_tile(const TileCostModel& model, const Shape& share);

// The sizes worth trying in place of `size`, when cutting `extent` more finely.
Shape finer_sizes(int64_t extent, int64_t size, int64_t alignment);

}  // namespace tilecast
