// Tile instructions as SIMD loops, chosen at run time for the machine's CPU.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "isa/tile_op.h"

namespace tilecast {

// Where each operand's addresses count from.
struct TileMemories {
  std::byte* result = nullptr;
  std::array<const std::byte*, 3> sources{};
};

// Bytes that later ops will touch. It is only a hint.
struct Upcoming {
  const std::byte* memory = nullptr;
  Footprint footprint;
};

// Runs a well-formed op, of any size, touching no byte outside its footprints. Safe to call from several threads.
void run_tile(const TileOp& op, const TileMemories& memories, std::span<const Upcoming> upcoming = {});

}  // namespace tilecast
