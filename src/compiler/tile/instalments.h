// Nothing hides the first fetch of a chiplet's work from DRAM, or its last write-back. So the pieces at those two ends
// run in instalments: the engines start on a thin slice of the first, and only a thin slice of the last is left to
// store.
#pragma once

#include "compiler/ir/piece_graph.h"

namespace tilecast {

// For pieces that have their tilings.
void cut_into_instalments(PieceGraph& pieces, ComputeLibrary& library);

}  // namespace tilecast
