// Where a graph can be cut. The searches look only at *marks*: the weights of products, and the states, in the order of
// their first use. Entries that differ in their activations have the same marks, and so are cut at the same layers.
#pragma once

#include <cstddef>
#include <vector>

#include "graph/graph.h"

namespace tilecast {

// Which values come from inputs and constants with no product or state on the way, such as masks and angles. A section
// makes those again, rather than be handed them.
std::vector<bool> find_remade(const Graph& graph);

struct Mark {
  size_t reader = 0;
  size_t kind = 0;  // equal for marks of one type
  double weight_bytes = 0;
};
std::vector<Mark> find_marks(const Graph& graph, const std::vector<bool>& remade);

// For a cut before each node, the elements that would have to be handed over. No cut may part a state's reads from its
// update.
inline constexpr double kNoCut = 1e18;
std::vector<double> crossing_elements(const Graph& graph, const std::vector<bool>& remade);

}  // namespace tilecast
