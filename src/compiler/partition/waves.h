// Cuts a graph into *waves*: parts of its work that go on apart, so that one wave's exchanges can overlap another's
// compute.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/partition/sharding.h"

namespace tilecast {

enum class WavesOf : uint8_t {
  Rows,     // of all ops. They can hide any exchange, but each wave reads the weights again
  Columns,  // of the products that give partial sums. They hide exchanges only behind that product
};

// An op's waves follow each other, and are sharded as it was. An op that cannot be cut joins the first wave, or the
// last if it has to wait for others.
struct Waves {
  OpGraph graph;
  std::vector<ShardingChoice> choices;  // for each op
  std::vector<int32_t> numbers;         // for each op, its wave
};

Waves cut_into_waves(const OpGraph& graph, const std::vector<ShardingChoice>& choices, WavesOf kind, int32_t count);

}  // namespace tilecast
