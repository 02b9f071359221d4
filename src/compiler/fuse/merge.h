// Builds one kernel from several.
#pragma once

#include <vector>

#include "compiler/ir/op_graph.h"

namespace tilecast {

// `members` are indices of `ops` in a valid order. The last gives the result, and at most one has a core.
Op merge_ops(const std::vector<Op>& ops, const OpNumbers& members);

}  // namespace tilecast
