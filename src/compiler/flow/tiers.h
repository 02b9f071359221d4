// Makes the time of heavy work follow a size that depends on data.
//
// Such work is compiled once for each *tier*: for the size's bound, for half of it, and so on. A branch takes the
// smallest tier that holds the call's size. So every op is tiled and overlapped for the size at which it runs.
#pragma once

#include <optional>

#include "graph/graph.h"
#include "target/target.h"

namespace tilecast {

// Empty if no work would gain.
std::optional<Graph> split_into_tiers(const Graph& graph, const Target& target);

}  // namespace tilecast
