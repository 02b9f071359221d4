// The graph that a model would have with another size: of its batch, its sequence or a width. It is only for timing,
// since weights that grow have no data.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/graph.h"

namespace tilecast {

struct SizeChange {
  int64_t from = 1;
  int64_t to = 1;
  // With one, only this axis of the inputs changes, and no op may mix its elements. Without, so does each axis of an
  // input that has the size, and each product with that many columns of weights.
  std::optional<int64_t> batch_axis;
};

// Empty if nothing has that size, or if some op cannot follow the change.
std::optional<Graph> change_size(const Graph& graph, const SizeChange& change);

}  // namespace tilecast
