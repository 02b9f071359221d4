// Stage 2: groups neighbouring ops, and cuts every op into pieces that fit SRAM.
#pragma once

#include "compiler/ir/piece_graph.h"
#include "compiler/split/groups.h"

namespace tilecast {

// The pieces come op by op. Op scheduling then puts a group's passes in order.
PieceGraph split(const OpGraph& graph, const GroupingLimits& limits, ComputeLibrary& library, Chooser& chooser);

}  // namespace tilecast
