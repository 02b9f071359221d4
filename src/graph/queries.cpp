#include "graph/queries.h"

namespace tilecast {

std::vector<int32_t> count_uses(const Graph& graph) {
  std::vector<int32_t> uses(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) ++uses[index_of(input)];
  }
  for (const Graph::Port& port : graph.outputs) ++uses[index_of(port.value)];
  return uses;
}

std::vector<bool> find_needed(const Graph& graph, const std::vector<ValueId>& roots) {
  std::vector<bool> needed(graph.nodes.size());
  for (const ValueId root : roots) needed[index_of(root)] = true;
  for (size_t at = graph.nodes.size(); at-- > 0;) {
    if (!needed[at]) continue;
    for (const ValueId input : graph.nodes[at].inputs) needed[index_of(input)] = true;
  }
  return needed;
}

const Constant* constant_of(const Node& node) {
  const auto* literal = std::get_if<primitive::Literal>(&node.primitive);
  return literal != nullptr ? &literal->constant : nullptr;
}

bool is_view(const Node& node) {
  return std::holds_alternative<primitive::Reshape>(node.primitive) ||
         std::holds_alternative<primitive::Transpose>(node.primitive) ||
         std::holds_alternative<primitive::Slice>(node.primitive) ||
         std::holds_alternative<primitive::Broadcast>(node.primitive);
}

}  // namespace tilecast
