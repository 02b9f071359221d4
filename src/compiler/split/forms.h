// Other ways to write a piece's work, which suit the engines better where a tensor has few channels.
#pragma once

#include "compiler/ir/piece_graph.h"

namespace tilecast {

// Rewrites the pieces for which another form is clearly faster. Their axes may be merged, so none can be cut again.
PieceGraph choose_forms(PieceGraph pieces, ComputeLibrary& library);

}  // namespace tilecast
