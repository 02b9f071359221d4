// Lets neighbouring small pieces share one engine command, and so one start-up.
//
// Engines do not wait for each other within a command. So pieces can be *joined* only if no engine touches what another
// writes: they are independent, or each engine keeps its own rows from one piece to the next.
#pragma once

#include "compiler/ir/piece_graph.h"
#include "compute_library/library.h"

namespace tilecast {

// Gives pieces other shares where the start-ups that this lets them save outweigh the slower work.
void align_shares(PieceGraph& pieces, ComputeLibrary& library);

// Sets `joins_next`, and gives each joined piece the program of them all. Shares and tiles stay as they are.
void join_pieces(PieceGraph& pieces, ComputeLibrary& library);

}  // namespace tilecast
