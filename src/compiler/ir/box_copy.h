// Ops that only move a box of one tensor into a box of another, as the parts of a concatenation do.
#pragma once

#include <optional>

#include "compiler/ir/op_graph.h"

namespace tilecast {

// The box of its tensor that an operand is, if the op changes no element, touches no state, and has that tensor's axes.
std::optional<Box> copied_box(const OpGraph& graph, const Op& op, size_t operand);
// The same, were the tensor to have another shape.
std::optional<Box> copied_box(const OpGraph& graph, const Op& op, size_t operand, const Shape& shape);

}  // namespace tilecast
