#include "graph/rewriter.h"

#include <set>
#include <utility>

#include "graph/elements.h"

namespace tilecast {

Graph remove_dead_nodes(Graph graph) {
  ValueList roots = results_of(graph);
  for (const Graph::Port& port : graph.inputs) roots.push_back(port.value);
  const std::vector<bool> live = find_needed(graph, roots);
  std::vector<Node>& nodes = graph.nodes;
  graph.sizes.clear();
  graph.live_parts.clear();
  ValueList renumbered(nodes.size());
  size_t kept = 0;
  for (size_t at = 0; at < nodes.size(); ++at) {
    if (!live[at]) continue;
    for (ValueId& input : nodes[at].inputs) input = renumbered[index_of(input)];
    renumbered[at] = static_cast<ValueId>(kept);
    if (kept != at) nodes[kept] = std::move(nodes[at]);
    ++kept;
  }
  nodes.resize(kept);
  for (Graph::Port& port : graph.inputs) port.value = renumbered[index_of(port.value)];
  for (Graph::Port& port : graph.outputs) port.value = renumbered[index_of(port.value)];
  return graph;
}

Graph Rewriter::run(const Graph& graph, const Rule& rule) {
  Rewriter rewriter(graph);
  rewriter.builder();
  return rewriter.apply(rule).value();
}

std::optional<Graph> Rewriter::run_if_needed(const Graph& graph, const Rule& rule) {
  return Rewriter(graph).apply(rule);
}

std::optional<Graph> Rewriter::apply(const Rule& rule) {
  for (; passed_ < old_.nodes.size(); ++passed_) {
    const Node& node = old_.nodes[passed_];
    if (as<primitive::Input>(node) != nullptr) continue;
    if (builder_) builder_->set_layers(node.layers);
    const std::optional<Value> replacement = rule(*this, static_cast<ValueId>(passed_));
    if (builder_) map(passed_, replacement);
  }
  if (!builder_) return std::nullopt;
  for (const Graph::Port& port : old_.outputs) builder_->output(port.name, id_for(port.value));
  Graph result = builder_->finish();
  result.counts = old_.counts;
  return remove_dead_nodes(std::move(result));
}

GraphBuilder& Rewriter::builder() {
  if (builder_) return *builder_;
  builder_ = std::make_shared<GraphBuilder>(old_.layer_names);
  builder_->reserve(old_.nodes.size());
  mapped_.resize(old_.nodes.size());
  for (const Graph::Port& port : old_.inputs) {
    mapped_[index_of(port.value)] = builder_->input(port.name, old_[port.value].type);
  }
  for (size_t at = 0; at <= passed_ && at < old_.nodes.size(); ++at) {
    builder_->set_layers(old_.nodes[at].layers);
    if (at < passed_ && as<primitive::Input>(old_.nodes[at]) == nullptr) map(at, std::nullopt);
  }
  return *builder_;
}

void Rewriter::map(size_t at, const std::optional<Value>& replacement) {
  const Node& node = old_.nodes[at];
  const ValueId value = replacement ? *replacement : copy(static_cast<ValueId>(at));
  ensure(builder_->node(value).type == node.type, "a pass changed the type of %{}", at);
  // A view that cancels out did none of the work of the value that it leaves.
  if (!is_view(node)) builder_->merge_layers(value, node.layers);
  mapped_[at] = value;
}

Value Rewriter::copy(ValueId old_value) {
  const Node& node = old_[old_value];
  ValueList inputs = node.inputs;
  builder();
  for (ValueId& input : inputs) input = id_for(input);
  return {*builder_, builder_->add(node.primitive, std::move(inputs), node.type)};
}

void Rewriter::stand_for(std::span<const ValueId> old_values) {
  std::set<int32_t> layers;
  for (const ValueId value : old_values) layers.insert(old_[value].layers.begin(), old_[value].layers.end());
  builder().set_layers({layers.begin(), layers.end()});
}

std::optional<double> uniform_value(const Node& node) {
  const Constant* constant = constant_of(node);
  return constant != nullptr ? uniform_value(*constant) : std::nullopt;
}

std::optional<WithNumber> match_with_number(const Graph& graph, ValueId value, Arithmetic commutative_op) {
  const Node& node = graph[value];
  if (!is_arithmetic(node, commutative_op)) return std::nullopt;
  for (const size_t side : {1, 0}) {
    if (const auto number = uniform_value(graph[node.inputs[side]])) return WithNumber{node.inputs[1 - side], *number};
  }
  return std::nullopt;
}

Value unbroadcast(const Value& value) {
  const Node node = value.builder().node(value);
  if (const Constant* constant = constant_of(node)) {
    return value.with(value.builder().literal(leading_part(*constant, compact_shape(*constant)), node.type.format));
  }
  if (as<primitive::Broadcast>(node) == nullptr) return value;
  const Value source = value.with(node.inputs[0]);
  Shape shape = source.shape();
  shape.insert(shape.begin(), value.rank() - source.rank(), 1);
  return source.reshape(shape);
}

}  // namespace tilecast
