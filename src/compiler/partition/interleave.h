// Orders the waves of a sharded graph among each other, by playing them out on the engines, DRAM and the links.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/op_graph.h"
#include "compiler/partition/place.h"
#include "compute_library/library.h"

namespace tilecast {

// How long the busiest of each is busy.
struct Load {
  double engine_ns = 0;
  double dram_ns = 0;  // with weights
  double link_ns = 0;
  int64_t kernels = 0;  // that each chiplet runs
};

struct Interleaving {
  // An exchange stands where it is due to end. If engines work meanwhile, it also stands where it is due to begin.
  struct Turn {
    size_t op = 0;
    bool only_begins = false;
  };

  std::vector<Turn> turns;
  double time_ns = 0;
  Load load;
};

// Each wave keeps its own order.
Interleaving interleave(const ShardedGraph& sharded, ComputeLibrary& library);
OpGraph in_turns(OpGraph graph, const std::vector<Interleaving::Turn>& turns);

}  // namespace tilecast
