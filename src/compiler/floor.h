// The *floor* of a graph: a time that no way of sharding, cutting, tiling and ordering its fused ops can beat.
// docs/traces.md says what it counts.
#pragma once

#include <cstdint>
#include <set>

#include "compiler/ir/op_graph.h"
#include "target/target.h"

namespace tilecast {

// The ops that make the values in `joined` share the command of an earlier op, and so pay no start-up.
double floor_ns(const OpGraph& fused, const std::set<ValueId>& joined, const Target& target, int32_t devices);

}  // namespace tilecast
