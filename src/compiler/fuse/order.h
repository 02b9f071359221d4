#pragma once

#include "compiler/ir/op_graph.h"

namespace tilecast {

// Finishes one branch of the graph before starting the next, the longest first, and drops ops that no output needs.
OpGraph order_depth_first(OpGraph graph);

}  // namespace tilecast
