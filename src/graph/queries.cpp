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

ValueList results_of(const Graph& graph) {
  ValueList results;
  for (const Graph::Port& port : graph.outputs) results.push_back(port.value);
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    if (is_any_of<primitive::Update>(graph.nodes[at])) results.push_back(static_cast<ValueId>(at));
  }
  return results;
}

std::vector<bool> find_needed(const Graph& graph, const ValueList& roots) {
  std::vector<bool> needed(graph.nodes.size());
  for (const ValueId root : roots) needed[index_of(root)] = true;
  for (size_t at = graph.nodes.size(); at-- > 0;) {
    if (!needed[at]) continue;
    for (const ValueId input : graph.nodes[at].inputs) needed[index_of(input)] = true;
  }
  return needed;
}

bool is_arithmetic(const Node& node, Arithmetic op) {
  const auto* elementwise = as<primitive::Elementwise>(node);
  return elementwise != nullptr && elementwise->op == op;
}

const Constant* constant_of(const Node& node) {
  const auto* literal = as<primitive::Literal>(node);
  return literal != nullptr ? &literal->constant : nullptr;
}

bool is_view(const Node& node) {
  return is_any_of<primitive::Reshape, primitive::Transpose, primitive::Slice, primitive::Broadcast>(node);
}

ValueId behind_views(const Graph& graph, ValueId value) {
  while (is_view(graph[value])) value = graph[value].inputs[0];
  return value;
}

}  // namespace tilecast
