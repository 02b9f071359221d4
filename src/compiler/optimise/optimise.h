// Stage 1a: rewrites a graph into a cheaper one with the same values.
#pragma once

#include "compiler/stage_runner.h"
#include "graph/graph.h"

namespace tilecast {

// `run` verifies and dumps the result of each pass.
Graph optimise(const Graph& graph, const StageRunner& run = {});

}  // namespace tilecast
