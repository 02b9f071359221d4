// Records what was fused and joined, and where each tensor came to lie.
#pragma once

#include <span>

#include "compiler/ir/command_list.h"
#include "compiler/ir/op_graph.h"

namespace tilecast {

struct PlannedGraph {
  Entry* entry = nullptr;
  const OpGraph* fused = nullptr;
  const CommandList* list = nullptr;
};

// Gives each entry its diagram. An entry's graphs are neighbours, in order.
void draw_diagrams(std::span<const PlannedGraph> graphs);

}  // namespace tilecast
