// Stage 1b: from a graph of primitives to fused ops with chosen layouts.
#pragma once

#include "compiler/ir/op_graph.h"
#include "compiler/ir/precise_values.h"
#include "compute_library/library.h"
#include "graph/graph.h"

namespace tilecast {

// Vector work joins the matmul, convolution or pool before it, and work on whole rows (norms, softmax) becomes one op.
// Without `merge`, every primitive stays an op of its own. The ops come depth first, the order that the searches plan
// for.
OpGraph fuse(Graph graph, Format precision, const ComputeLibrary& library, bool merge,
             const PreciseValues& precise = {});

}  // namespace tilecast
