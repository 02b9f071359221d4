// Stage 1's graph-to-graph passes. The result has the same inputs and outputs, and no node that nothing reads.
#pragma once

#include "graph/graph.h"

namespace tilecast {

Graph optimise(const Graph& graph);

}  // namespace tilecast
