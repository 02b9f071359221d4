// Stage 5: gives every value a buffer, and turns each piece into its commands.
#pragma once

#include "compiler/ir/command_list.h"
#include "compiler/ir/piece_graph.h"

namespace tilecast {

struct BufferingLimits {
  // The share of each SRAM that buffers may fill by arriving early or staying for later passes.
  double eagerness = 1;
  // If not, a fetch starts only when the engines are idle.
  bool prefetch = true;
};

CommandList bufferize(const PieceGraph& pieces, const Target& target, int32_t devices, const BufferingLimits& limits);

}  // namespace tilecast
