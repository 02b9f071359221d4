// Attention needs a whole head's row in SRAM. Heads that are too wide for that become matmuls and a softmax.
#pragma once

#include "compute_library/library.h"
#include "graph/graph.h"

namespace tilecast {

Graph spell_out_wide_attention(Graph graph, Format precision, const ComputeLibrary& library);

}  // namespace tilecast
