#include "compiler/fuse/ports.h"

#include "compiler/fuse/layout.h"

namespace tilecast {
namespace {

// The host lays each input out as the first op with a preference wants it, which is channels last for a convolution.
std::vector<std::optional<Shape>> wanted_orders(const Graph& graph) {
  std::vector<std::optional<Shape>> orders(graph.nodes.size());
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    for (ValueId input : node.inputs) {
      std::optional<Shape>& order = orders[index_of(input)];
      if (const auto* transpose = std::get_if<primitive::Transpose>(&node.primitive)) {
        order = transpose->order;
      } else if (orders[index] && (std::holds_alternative<primitive::Elementwise>(node.primitive) ||
                                   std::holds_alternative<primitive::Pad>(node.primitive))) {
        order = orders[index];
      } else if (!order) {
        order = natural_order(graph[input].type.shape.size());
      }
    }
  }
  return orders;
}

TensorId add_port(OpBuilder& builder, const Graph& graph, const Graph::Port& port, std::vector<OpGraph::Port>& ports) {
  const TensorType& type = graph[port.value].type;
  ports.push_back({port.name, type.shape, builder.graph().add({type.format, type.shape, kHost})});
  return ports.back().tensor;
}

void convert_on_host(OpBuilder& builder, const Stored& from, const Stored& to, const std::string& kind,
                     const std::string& name) {
  builder.emit(host_op_on(builder.graph(), {std::string(HostOp::kConvert)}, {from}, {to}), kind, {name});
}

}  // namespace

void lower_inputs(OpBuilder& builder, HostSide& host, const Graph& graph) {
  const std::vector<std::optional<Shape>> orders = wanted_orders(graph);
  for (const Graph::Port& port : graph.inputs) {
    const Shape& shape = graph[port.value].type.shape;
    const Stored given{add_port(builder, graph, port, builder.graph().inputs), View::dense(shape)};
    if (element_count(shape) == 0) continue;
    builder.begin(port.value);
    const Shape order = orders[index_of(port.value)].value_or(natural_order(shape.size()));
    const Stored staged{builder.graph().add({builder.result_format(), permuted(shape, order), kHost}),
                        stored_in_order(shape, order)};
    convert_on_host(builder, given, staged, "input", port.name);
    builder.define(staged);
    host.add_input(port.value, given);
  }
}

void lower_outputs(OpBuilder& builder, HostSide& host, const Graph& graph) {
  for (const Graph::Port& port : graph.outputs) {
    const Shape& shape = graph[port.value].type.shape;
    const Stored taken{add_port(builder, graph, port, builder.graph().outputs), View::dense(shape)};
    if (element_count(shape) == 0) continue;
    builder.begin(port.value);
    convert_on_host(builder, host.output(port.value), taken, "output", port.name);
  }
}

}  // namespace tilecast
