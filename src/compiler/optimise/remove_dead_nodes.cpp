#include <utility>

#include "compiler/optimise/passes.h"
#include "graph/queries.h"

namespace tilecast {
namespace {

std::vector<bool> find_live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes.size());
  for (const Graph::Port& port : graph.inputs) live[index_of(port.value)] = true;
  for (const Graph::Port& port : graph.outputs) live[index_of(port.value)] = true;
  for (size_t at = graph.nodes.size(); at-- > 0;) {
    if (!live[at]) continue;
    for (const ValueId input : graph.nodes[at].inputs) live[index_of(input)] = true;
  }
  return live;
}

}  // namespace

Graph remove_dead_nodes(Graph graph) {
  const std::vector<bool> live = find_live_nodes(graph);
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  std::vector<ValueId> renumbered(nodes.size());
  for (size_t at = 0; at < nodes.size(); ++at) {
    if (!live[at]) continue;
    for (ValueId& input : nodes[at].inputs) input = renumbered[index_of(input)];
    renumbered[at] = static_cast<ValueId>(graph.nodes.size());
    graph.nodes.push_back(std::move(nodes[at]));
  }
  for (Graph::Port& port : graph.inputs) port.value = renumbered[index_of(port.value)];
  for (Graph::Port& port : graph.outputs) port.value = renumbered[index_of(port.value)];
  return graph;
}

}  // namespace tilecast
