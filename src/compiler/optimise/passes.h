// The passes that optimise() runs. Each takes time linear in the graph's size, and leaves no dead node. It
// gives nothing if it has found nothing to change.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace tilecast {

// Equal nodes on equal operands become one, and so do equal small literals.
std::optional<Graph> merge_common_nodes(const Graph& graph);
// Drops x * 1 and x + 0, makes powers and divisions cheaper, and does work before a broadcast rather than after.
std::optional<Graph> simplify_arithmetic(const Graph& graph);
// Joins runs of reshapes, transposes and broadcasts, and drops those that cancel.
std::optional<Graph> simplify_views(const Graph& graph);
// The factors after a Conv or a MatMul, as of a batch norm, go into its weights, and the shifts into one Add.
std::optional<Graph> fold_scales(const Graph& graph);
// A Pad with zeros becomes part of the Conv after it.
std::optional<Graph> fold_pads(const Graph& graph);
// These two expect a simplified graph, with common nodes merged.
std::optional<Graph> recognise_gelu(const Graph& graph);
std::optional<Graph> recognise_attention(const Graph& graph);

}  // namespace tilecast
