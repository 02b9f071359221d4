// Stage 3: asks the Compute Library for each piece's shares, tiles and program.
#pragma once

#include "compiler/ir/decisions.h"
#include "compiler/ir/piece_graph.h"

namespace tilecast {

PieceGraph tile(PieceGraph pieces, ComputeLibrary& library, Chooser& chooser);

}  // namespace tilecast
