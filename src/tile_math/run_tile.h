// Tile instructions as SIMD loops, chosen at run time for the machine's CPU.
#pragma once

#include <array>
#include <cstddef>

#include "isa/tile_op.h"

namespace tilecast {

// Where each operand's addresses count from.
struct TileMemories {
  std::byte* result = nullptr;
  std::array<const std::byte*, 3> sources{};
};

// Runs a well-formed op, of any size, touching no byte outside its footprints. Safe to call from several threads.
void run_tile(const TileOp& op, const TileMemories& memories);

}  // namespace tilecast
