// Graphs that become the entry points of one executable. They share their Constant sources and their caches.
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

}  // namespace tilecast
