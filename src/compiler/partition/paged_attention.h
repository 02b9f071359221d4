#pragma once

#include <cstdint>
#include <map>

#include "compiler/ir/op_graph.h"
#include "compute_library/library.h"

namespace tilecast {

// Which of the chiplets that share out a context this is.
struct ContextPart {
  int32_t number = 0;
  int32_t parts = 1;
};
using ContextParts = std::map<TensorId, ContextPart>;  // by the carry that a shard writes

// Makes each shard of paged attention two ops: one over the new keys, which starts the running softmax, and one that
// carries it on in place over the pooled keys, if there are any. Those do not wait for this call's rows, so they can be
// fetched as early as weights.
OpGraph expand_paged_attention(OpGraph graph, const ContextParts& parts);

// The first of the two.
Kernel over_new_keys(Kernel whole);

// How long the second takes on the busiest of `parts` chiplets, if sequences are half as long as they may be.
double typical_pooled_ns(const OpGraph& graph, const Op& shard, int32_t parts, ComputeLibrary& library);

}  // namespace tilecast
