#include "compiler/flow/marks.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "graph/queries.h"

namespace tilecast {
namespace {

bool is_product(const Node& node) {
  return is_any_of<primitive::MatMul, primitive::Conv, primitive::GroupedMatMul>(node);
}

}  // namespace

std::vector<bool> find_remade(const Graph& graph) {
  std::vector<bool> remade(graph.nodes.size());
  for (size_t at = 0; at < remade.size(); ++at) {
    const Node& node = graph.nodes[at];
    remade[at] = !is_product(node) && !is_any_of<primitive::State, primitive::Attention>(node) &&
                 std::ranges::all_of(node.inputs, [&](ValueId input) { return remade[index_of(input)]; });
  }
  return remade;
}

std::vector<Mark> find_marks(const Graph& graph, const std::vector<bool>& remade) {
  std::vector<Mark> marks;
  std::map<std::pair<bool, Shape>, size_t> kinds;
  std::vector<bool> is_marked(graph.nodes.size());
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    for (size_t operand = 0; operand < node.inputs.size() && !is_view(node); ++operand) {
      const ValueId source = behind_views(graph, node.inputs[operand]);
      const bool is_state = is_any_of<primitive::State>(graph[source]);
      const bool is_weights = is_product(node) && operand == 1 && remade[index_of(source)];
      if ((!is_state && !is_weights) || is_marked[index_of(source)]) continue;
      is_marked[index_of(source)] = true;
      const Shape& shape = graph[source].type.shape;
      const size_t kind = kinds.try_emplace({is_state, shape}, kinds.size()).first->second;
      marks.push_back({at, kind, is_state ? 0 : real(element_count(shape) * size_bytes(Format::F16))});
    }
  }
  return marks;
}

std::vector<double> crossing_elements(const Graph& graph, const std::vector<bool>& remade) {
  std::vector<std::pair<size_t, size_t>> reads(graph.nodes.size(), {graph.nodes.size(), 0});
  const auto note_read = [&](ValueId value, size_t reader) {
    auto& [first, last] = reads[index_of(behind_views(graph, value))];
    first = std::min(first, reader);
    last = std::max(last, reader);
  };
  std::vector<bool> is_updated(graph.nodes.size());
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    if (is_view(node)) continue;
    for (const ValueId input : node.inputs) note_read(input, at);
    if (is_any_of<primitive::Update>(node)) is_updated[index_of(node.inputs[0])] = true;
  }
  for (const Graph::Port& port : graph.outputs) note_read(port.value, graph.nodes.size() - 1);

  std::vector<int64_t> elements(graph.nodes.size() + 1);
  std::vector<int64_t> open_states(graph.nodes.size() + 1);
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const auto [first, last] = reads[at];
    if (last == 0 || remade[at]) continue;
    if (is_updated[at]) {
      ++open_states[first + 1];
      --open_states[last + 1];
    } else if (!is_any_of<primitive::State>(graph.nodes[at])) {
      elements[at + 1] += element_count(graph.nodes[at].type.shape);
      elements[last + 1] -= element_count(graph.nodes[at].type.shape);
    }
  }
  std::partial_sum(elements.begin(), elements.end(), elements.begin());
  std::partial_sum(open_states.begin(), open_states.end(), open_states.begin());
  std::vector<double> crossing(graph.nodes.size());
  for (size_t at = 0; at < crossing.size(); ++at) crossing[at] = open_states[at] > 0 ? kNoCut : real(elements[at]);
  return crossing;
}

}  // namespace tilecast
