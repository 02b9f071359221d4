// Finds the ops that make the experts' rows: the gather that sorts the tokens, and any vector work after it.
//
// There is a row for each token and each of its experts. So every chiplet makes them itself, and only tokens cross
// between devices. The search would see that gain too late, when it has dropped the choices that lead to it.
#pragma once

#include "compiler/ir/op_graph.h"

namespace tilecast {

// `op` is one of the graph's.
bool makes_sorted_rows(const OpGraph& graph, const Op& op);

}  // namespace tilecast
