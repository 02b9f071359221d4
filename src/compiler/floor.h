// The *floor* of a graph: a time that no way of sharding, cutting, tiling and ordering its fused ops can beat.
// docs/traces.md says what it counts.
#pragma once

#include <cstdint>

#include "compiler/ir/piece_graph.h"
#include "target/target.h"

namespace tilecast {

// `pieces` says only which ops share the command of an earlier one, and so pay no start-up.
double floor_ns(const OpGraph& fused, const PieceGraph& pieces, const Target& target, int32_t devices);

}  // namespace tilecast
