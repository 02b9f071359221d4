#pragma once

#include "compiler/ir/op_graph.h"

namespace tilecast {

// Makes each shard of paged attention two ops: one over the new keys, which starts the running softmax, and one that
// carries it on in place over the pooled keys, if there are any. Those do not wait for this call's rows, so they can be
// fetched as early as weights.
OpGraph expand_paged_attention(OpGraph graph);

// The first of the two.
Kernel over_new_keys(Kernel whole);

}  // namespace tilecast
