// Finds the matmuls and convolutions that can be quantised: those with constant weights.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace tilecast {

// A value that is (codes - zero_point) * scale.
struct Coding {
  ValueId codes{};
  double scale = 1;
  double zero_point = 0;
};

struct Product {
  ValueId value{};
  Constant weights;  // without the axes that only repeat them for a batch
  // The input is made from this value by nodes that only pick elements, so it is the one to store as codes.
  ValueId source{};
  std::optional<Coding> own_coding;  // of the source, in a model that is quantised already
  bool is_by_expert = false;         // each index of the weights' first axis gets scales of its own
  // If the weights are a checkpoint's codes already: their scales, [N] or for experts [E, N].
  std::optional<Constant> own_scales;
};

std::vector<Product> find_products(const Graph& graph);

}  // namespace tilecast
