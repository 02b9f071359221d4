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

void take_from_host(OpBuilder& builder, HostSide& host, const Graph& graph) {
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

void give_to_host(OpBuilder& builder, HostSide& host, const Graph& graph) {
  for (const Graph::Port& port : graph.outputs) {
    const Shape& shape = graph[port.value].type.shape;
    const Stored taken{add_port(builder, graph, port, builder.graph().outputs), View::dense(shape)};
    if (element_count(shape) == 0) continue;
    builder.begin(port.value);
    convert_on_host(builder, host.output(port.value), taken, "output", port.name);
  }
}

TensorId add_variable(OpBuilder& builder, const Graph& graph, const Graph::Port& port,
                      std::vector<OpGraph::Port>& ports) {
  const TensorType& type = graph[port.value].type;
  const DenseTensor variable{.format = builder.variable_format(type.format), .shape = type.shape, .state = port.name};
  return ports.emplace_back(OpGraph::Port{port.name, type.shape, builder.graph().add(variable)}).tensor;
}

void read_variables(OpBuilder& builder, const Graph& graph) {
  for (const Graph::Port& port : graph.inputs) {
    builder.begin(port.value);
    builder.define(
        {add_variable(builder, graph, port, builder.graph().inputs), View::dense(graph[port.value].type.shape)});
  }
}

// Each is a copy, which fusion joins to the op that makes the value.
void write_variables(OpBuilder& builder, const Graph& graph) {
  for (const Graph::Port& port : graph.outputs) {
    const TensorType& type = graph[port.value].type;
    if (element_count(type.shape) == 0) continue;
    builder.begin(port.value);
    Op op = builder.copy_into(add_variable(builder, graph, port, builder.graph().outputs),
                              View::dense(at_least_one_axis(type.shape)), port.value, natural_order(type.shape.size()));
    const std::vector<int32_t>& layers =
        graph[port.value].layers.empty() ? graph.variable_layers : graph[port.value].layers;
    builder.emit(std::move(op), "copy", {layers.empty() ? "copy" : graph.layer_names[layers.front()]});
  }
}

}  // namespace

void lower_inputs(OpBuilder& builder, HostSide& host, const Graph& graph) {
  graph.reads_variables ? read_variables(builder, graph) : take_from_host(builder, host, graph);
}

void lower_outputs(OpBuilder& builder, HostSide& host, const Graph& graph) {
  graph.writes_variables ? write_variables(builder, graph) : give_to_host(builder, host, graph);
}

}  // namespace tilecast
