// Shards the ops over devices and chiplets. Afterwards each kernel touches only tensors of its own chiplet, weights lie
// with the chiplet that reads them, and exchanges carry everything else, to and from the host too.
#pragma once

#include "compiler/ir/op_graph.h"
#include "compute_library/library.h"

namespace tilecast {

// With `spare_dram`, it spreads the weights as thinly as it can, rather than for speed.
OpGraph partition(const OpGraph& graph, ComputeLibrary& library, int32_t devices, bool spare_dram);

}  // namespace tilecast
