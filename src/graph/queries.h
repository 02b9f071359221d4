// Small questions about a graph.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace tilecast {

constexpr size_t index_of(ValueId value) { return static_cast<size_t>(value); }

// "f32[1, 3, 224, 224]"
std::string to_text(const TensorType& type);
// "conv", "add", "reduce_max" and so on.
std::string name_of(const Primitive& primitive);
// The name and the attributes, as a dump shows them.
std::string to_text(const Primitive& primitive);

// How often each value is read, by nodes and as an output.
std::vector<int32_t> count_uses(const Graph& graph);
// The outputs and the updates: what a graph is run for.
ValueList results_of(const Graph& graph);
// Which values these are made from, themselves included.
std::vector<bool> find_needed(const Graph& graph, const ValueList& roots);

template <typename Kind>
const Kind* as(const Node& node) {
  return std::get_if<Kind>(&node.primitive);
}

template <typename... Kinds>
bool is_any_of(const Node& node) {
  return (std::holds_alternative<Kinds>(node.primitive) || ...);
}

bool is_arithmetic(const Node& node, Arithmetic op);
// Null unless the node is a Literal.
const Constant* constant_of(const Node& node);
// Reshape, Transpose, Slice and Broadcast only choose which elements to read.
bool is_view(const Node& node);
// The value whose elements a chain of views reads.
ValueId behind_views(const Graph& graph, ValueId value);

}  // namespace tilecast
