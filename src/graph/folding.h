// Finds a cheaper value for a node that is about to be made.
//
// - A node that changes nothing is its operand.
// - A value without elements is an empty Literal, and no node but a Host or a Control reads one.
// - A Gather at evenly spaced constant indices is a Slice.
// - A node on constants is a Literal, and stays lazy where it can: a view changes only strides, a widening Convert
//   only the type, a product with big weights only their scale, and a broadcast is never expanded.
//
// Constants without data, and work beyond kMaxFoldedElements, are left for the chip.
#pragma once

#include <optional>

#include "graph/builder.h"

namespace tilecast {

inline constexpr int64_t kMaxFoldedElements = int64_t{1} << 22;

std::optional<ValueId> fold(GraphBuilder& builder, const Node& node);

}  // namespace tilecast
