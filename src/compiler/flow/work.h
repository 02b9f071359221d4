// Rough times from a graph's shapes alone, for the choices that come before any planning.
#pragma once

#include "graph/graph.h"
#include "target/target.h"

namespace tilecast {

struct NodeWork {
  double macs = 0;
  double read_elements = 0;  // from DRAM: weights, or the cache when it is full
  double vector_elements = 0;
};

// `share` of the node's rows. A routed product reads the experts that so many rows are likely to choose.
NodeWork work_of(const Graph& graph, const Node& node, double share = 1);

// On one device, in 16 bits.
double rough_ns(const NodeWork& work, const Target& target, double element_bytes = 2);

}  // namespace tilecast
