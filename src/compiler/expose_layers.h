// Makes each layer's result an output of the graph, so that a run can be compared with a reference layer by layer.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "target/target.h"

namespace tilecast {

struct ExposedLayer {
  std::string name;          // as in the trace
  double largest_value = 0;  // that the format in which the chip stores it can hold
};

struct ExposedGraph {
  Graph graph;  // optimised; it has the model's outputs, and then one for each of `layers`
  std::vector<ExposedLayer> layers;
};

// Only results that the fused ops store anyway are exposed, so no fusion is undone and no rounding is added.
ExposedGraph expose_layers(const Graph& graph, const Target& target, Format precision);

}  // namespace tilecast
