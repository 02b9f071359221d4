#pragma once

#include "compiler/ir/op_graph.h"

namespace tilecast {

// Finishes one branch of the graph before starting the next, the longest first, and drops ops that nothing needs.
// The inputs' conversions come first. An op that only updates a state comes as early as the others allow.
OpGraph order_depth_first(OpGraph graph);

}  // namespace tilecast
