// Cuts a graph into *waves*: parts of its rows that go through the ops apart, so that one wave's exchanges can overlap
// another's compute. Each wave reads the weights again.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/partition/sharding.h"

namespace tilecast {

// An op's waves follow each other, and are sharded as it was. An op that cannot be cut joins the first wave, or the
// last if it has to wait for others.
struct Waves {
  OpGraph graph;
  std::vector<ShardingChoice> choices;  // for each op
  std::vector<int32_t> numbers;         // for each op, its wave
};

Waves cut_into_waves(const OpGraph& graph, const std::vector<ShardingChoice>& choices, int32_t count);

}  // namespace tilecast
