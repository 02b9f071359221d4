// Stage 1c: shards the ops over devices and chiplets. Afterwards each kernel touches only tensors of its own chiplet,
// weights lie with the chiplet that reads them, and exchanges carry everything else, to and from the host too.
#pragma once

#include "compiler/ir/decisions.h"
#include "compiler/partition/sharding.h"

namespace tilecast {

OpGraph partition(const OpGraph& graph, ComputeLibrary& library, ShardingContext& context, Chooser& chooser);

}  // namespace tilecast
