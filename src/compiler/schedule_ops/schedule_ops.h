// Stage 4: orders work to keep SRAM pressure low.
#pragma once

#include "compiler/ir/piece_graph.h"

namespace tilecast {

// Finishes one branch of the graph before starting the next, the longest first, and drops ops that no output needs.
// Partition and grouping plan for this order, so it comes before them.
OpGraph order_depth_first(OpGraph graph);

// Takes each pass of a group through all its ops before the next pass starts.
PieceGraph schedule_ops(PieceGraph pieces);

}  // namespace tilecast
