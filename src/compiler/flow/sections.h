// Cuts a deep model of like layers into *sections* that are alike too, so that one plan can serve them all.
#pragma once

#include <cstddef>
#include <vector>

#include "graph/graph.h"
#include "target/target.h"

namespace tilecast {

// Which values come from inputs and constants with no product or state on the way, such as masks and angles. A section
// makes those again, rather than be handed them.
std::vector<bool> find_remade(const Graph& graph);

// The first node of each section after the first; none if the graph is best left whole. A barrier parts the sections,
// so each has weights enough to make that cost little. No cut parts a state's reads from its update.
std::vector<size_t> find_cuts(const Graph& graph, const Target& target, int32_t devices);

}  // namespace tilecast
