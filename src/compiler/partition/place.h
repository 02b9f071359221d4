// Gives each chiplet its shards, and adds the exchanges that bring them their operands.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/partition/paged_attention.h"
#include "compiler/partition/sharding.h"

namespace tilecast {

struct ShardedGraph {
  OpGraph graph;
  std::vector<int32_t> waves;  // for each op
  ContextParts context_parts;
};

// Takes a choice and a wave for each op.
ShardedGraph place(const OpGraph& graph, const std::vector<ShardingChoice>& choices, const std::vector<int32_t>& waves,
                   const Target& target, int32_t devices);

}  // namespace tilecast
