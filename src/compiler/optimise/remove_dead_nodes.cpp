#include <utility>

#include "compiler/optimise/passes.h"
#include "graph/queries.h"

namespace tilecast {

Graph remove_dead_nodes(Graph graph) {
  std::vector<ValueId> roots;
  for (const Graph::Port& port : graph.inputs) roots.push_back(port.value);
  for (const Graph::Port& port : graph.outputs) roots.push_back(port.value);
  const std::vector<bool> live = find_needed(graph, roots);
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
