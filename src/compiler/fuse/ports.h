// Lowers a graph's inputs and outputs: the host converts them, or they are variables in DRAM (see flow.h).
#pragma once

#include "compiler/fuse/host_side.h"

namespace tilecast {

void lower_inputs(OpBuilder& builder, HostSide& host, const Graph& graph);
void lower_outputs(OpBuilder& builder, HostSide& host, const Graph& graph);

}  // namespace tilecast
