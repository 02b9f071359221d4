// Stage 4: orders the pieces to keep SRAM pressure low.
#pragma once

#include "compiler/ir/piece_graph.h"

namespace tilecast {

// Takes each pass of a group through all its ops before the next pass starts.
PieceGraph schedule_ops(PieceGraph pieces);

}  // namespace tilecast
