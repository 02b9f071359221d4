// Gives each shard of a cached attention its own cache, and the ops that read and extend it.
#pragma once

#include "compiler/ir/op_graph.h"

namespace tilecast {

OpGraph expand_caches(OpGraph graph);

}  // namespace tilecast
