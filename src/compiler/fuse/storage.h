// Chooses the format in which each value would be stored, should it leave its fused op.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace tilecast {

// Floats take `precision`, but for the precise ones and those whose range a 16-bit format would lose: the squares and
// the statistics of a norm that is too large to fuse, and masks built from a constant that `precision` cannot hold.
std::vector<Format> choose_storage(const Graph& graph, Format precision, const std::vector<bool>& is_precise);

// How many of a node's first operands the tensor unit multiplies.
size_t multiplied_operands(const Node& node);

// The bytes of a literal whose elements are all the same one, in its source's format.
const std::byte* sole_element(const Node& node);

}  // namespace tilecast
