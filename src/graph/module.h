// Graphs that become the entry points of one executable. They share their Constant sources and their states.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace tilecast {

struct Module {
  struct Entry {
    std::string name;
    Graph graph;
  };

  std::vector<Entry> entries;  // the first chooses how weights are sharded
};

// Refuses (ErrorKind::Model) entries that disagree about a state.
void check_states(const Module& module);

}  // namespace tilecast
