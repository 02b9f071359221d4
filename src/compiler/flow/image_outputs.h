// Convolutions and pools work with their channels last. Where a call's outputs stay in DRAM they keep that layout, and
// whoever takes them from there transposes them.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace tilecast {

struct ImageOutputs {
  Graph graph;                               // the model's nodes, and then some more
  std::vector<std::optional<Shape>> orders;  // for each output, the transposition that is still to be done
};

ImageOutputs leave_channels_last(Graph model);

}  // namespace tilecast
