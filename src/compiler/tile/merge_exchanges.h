// Lets small exchanges share their transfers, and so their start-ups.
#pragma once

#include "compiler/ir/piece_graph.h"

namespace tilecast {

// They merge if one op needs them all. Within a device, so do two of which the later one's sources were ready first.
// The model's small inputs all come with the first.
void merge_exchanges(PieceGraph& pieces, const Target& target);

}  // namespace tilecast
