#include "compiler/fuse/lower.h"

#include <algorithm>

#include "compiler/fuse/host_side.h"
#include "compiler/fuse/layout.h"
#include "compiler/fuse/storage.h"
#include "support/error.h"

namespace tilecast {
namespace {

Shape at_least_one_axis(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

// The order of the input with the most elements of its own.
Shape main_order(const OpBuilder& builder, const Node& node) {
  Shape order = natural_order(node.type.shape.size());
  int64_t most = 0;
  for (ValueId input : node.inputs) {
    if (builder.is_literal(input)) continue;
    const View& view = builder.view_of(input);
    if (const int64_t elements = element_count(view.compact().shape); elements > most) {
      most = elements;
      order = memory_order(view);
    }
  }
  return order;
}

// An elementwise op walks the axes of the latest tensor that it reads in full, so that it can be fused with the op that
// makes that tensor. That takes every other input being a view of those axes.
std::pair<Shape, Shape> order_and_domain(OpBuilder& builder, const Node& node) {
  std::vector<Stored> computed;
  for (ValueId input : node.inputs) {
    if (!builder.is_literal(input)) computed.push_back(builder.stored(input));
  }
  std::ranges::stable_sort(computed, std::greater<>(), &Stored::tensor);
  for (const Stored& main : computed) {
    const Shape order = memory_order(main.view);
    const Shape domain = builder.graph()[main.tensor].shape;
    const auto is_viewable = [&](ValueId input) {
      return in_domain(builder.stored(input, order).view, order, domain).has_value();
    };
    if (covers(main.view, order, element_count(domain)) && std::ranges::all_of(node.inputs, is_viewable)) {
      return {order, domain};
    }
  }
  const Shape order = main_order(builder, node);
  return {order, at_least_one_axis(permuted(node.type.shape, order))};
}

void lower_node(OpBuilder& builder, const Graph&, const Node& node, const primitive::Elementwise& elementwise) {
  const auto [order, domain] = order_and_domain(builder, node);
  Op op = builder.new_op(domain);
  const Format format = node.type.format;
  const bool rounds = elementwise.op == Arithmetic::Convert && (format == Format::F16 || format == Format::Bf16);
  Step step{elementwise.op, rounds ? format : kernel_format(format)};
  for (ValueId input : node.inputs) step.sources.push_back(builder.term(op, input, order, domain));
  op.kernel()->body = {step};
  if (rounds) op.kernel()->body.push_back({Arithmetic::Convert, Format::F32, {Term::step(0)}});
  builder.define({op.outputs[0], stored_in_order(node.type.shape, order)});
  builder.emit(std::move(op), "vector");
}

void lower_node(OpBuilder& builder, const Graph& graph, const Node& node, const primitive::Concat& concat) {
  const Shape order = main_order(builder, node);
  const Stored whole{builder.new_tensor(permuted(node.type.shape, order)), stored_in_order(node.type.shape, order)};
  View place = whole.view;
  for (ValueId input : node.inputs) {
    place.shape = graph[input].type.shape;
    const Shape domain = permuted(place.shape, order);
    Op op{.work = Kernel{.extents = domain, .parallel_axes = static_cast<int>(domain.size())},
          .outputs = {whole.tensor}};
    op.kernel()->output = access_of(builder.result_format(), place.transposed(order));
    const Term source = builder.term(op, input, order, domain);
    op.kernel()->body = {{Arithmetic::Convert, kernel_format(node.type.format), {source}}};
    builder.emit(std::move(op), "copy");
    place.offset += place.shape[concat.axis] * place.strides[concat.axis];
  }
  builder.define(whole);
}

void lower_node(OpBuilder& builder, const Graph&, const Node& node, const primitive::Pad& pad) {
  const Shape order = main_order(builder, node);
  const Stored input = builder.stored(node.inputs[0], order);
  Op op = builder.new_op(permuted(node.type.shape, order));
  Access access{.format = builder.graph()[input.tensor].format, .offset = input.view.offset, .fill = pad.fill};
  for (size_t axis = 0; axis < order.size(); ++axis) {
    const int64_t from = order[axis];
    access.dims.push_back({.size = input.view.shape[from],
                           .stride = input.view.strides[from],
                           .axis = static_cast<int>(axis),
                           .start = -pad.before[from]});
  }
  builder.add_input(op, input.tensor, std::move(access));
  op.kernel()->body = {{Arithmetic::Convert, kernel_format(node.type.format), {Term::input(0)}}};
  builder.define({op.outputs[0], stored_in_order(node.type.shape, order)});
  builder.emit(std::move(op), "copy");
}

void lower_node(OpBuilder& builder, const Graph&, const Node& node, const primitive::Reshape&) {
  Stored input = builder.stored(node.inputs[0]);
  if (!input.view.reshaped(node.type.shape)) input = builder.copy(node.inputs[0]);
  builder.define({input.tensor, input.view.reshaped(node.type.shape).value()});
}

void lower_node(OpBuilder& builder, const Graph&, const Node& node, const primitive::Transpose& transpose) {
  const Stored input = builder.stored(node.inputs[0]);
  builder.define({input.tensor, input.view.transposed(transpose.order)});
}

void lower_node(OpBuilder& builder, const Graph&, const Node& node, const primitive::Slice& slice) {
  const Stored input = builder.stored(node.inputs[0]);
  builder.define({input.tensor, input.view.sliced(slice.starts, slice.steps, node.type.shape)});
}

void lower_node(OpBuilder& builder, const Graph&, const Node& node, const primitive::Broadcast&) {
  const Stored input = builder.stored(node.inputs[0]);
  builder.define({input.tensor, input.view.broadcast(node.type.shape)});
}

// The product that reads the weights unpacks them.
void lower_node(OpBuilder& /*builder*/, const Graph& /*graph*/, const Node& /*node*/,
                const primitive::Unpack& /*unpack*/) {}
void lower_node(OpBuilder&, const Graph&, const Node&, const primitive::Control&) {
  throw InternalError("a branch or a loop was not laid out as blocks");
}

// The host lays each input out as the first op with a preference wants it, which is channels last for a convolution.
std::vector<std::optional<Shape>> wanted_orders(const Graph& graph) {
  std::vector<std::optional<Shape>> orders(graph.nodes.size());
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    for (ValueId input : node.inputs) {
      std::optional<Shape>& order = orders[static_cast<size_t>(input)];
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
  builder.emit({HostCall{std::string(HostWork::kConvert), {from.view, to.view}}, {from.tensor}, {to.tensor}}, kind,
               {name});
}

void lower_inputs(OpBuilder& builder, HostSide& host, const Graph& graph) {
  const std::vector<std::optional<Shape>> orders = wanted_orders(graph);
  for (const Graph::Port& port : graph.inputs) {
    const Shape& shape = graph[port.value].type.shape;
    const Stored given{add_port(builder, graph, port, builder.graph().inputs), View::dense(shape)};
    if (element_count(shape) == 0) continue;
    builder.begin(port.value);
    const Shape order = orders[static_cast<size_t>(port.value)].value_or(natural_order(shape.size()));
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
    const Shape domain = at_least_one_axis(type.shape);
    Op op{.work = Kernel{.extents = domain, .parallel_axes = static_cast<int>(domain.size())},
          .outputs = {add_variable(builder, graph, port, builder.graph().outputs)}};
    op.kernel()->output = access_of(builder.variable_format(type.format), View::dense(domain));
    const Term source = builder.term(op, port.value, natural_order(type.shape.size()), domain);
    op.kernel()->body = {{Arithmetic::Convert, kernel_format(type.format), {source}}};
    const std::vector<int32_t>& layers =
        graph[port.value].layers.empty() ? graph.variable_layers : graph[port.value].layers;
    builder.emit(std::move(op), "copy", {layers.empty() ? "copy" : graph.layer_names[layers.front()]});
  }
}

}  // namespace

bool fits_whole_rows(const Kernel& kernel, const ComputeLibrary& library) {
  Shape row = kernel.extents;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if (kernel.can_cut(axis)) row[axis] = 1;
  }
  int64_t preloaded_bytes = 0;
  int64_t staged_bytes = 0;
  for (size_t index = 0; index < kernel.operands(); ++index) {
    const Access& access = kernel.operand(index);
    (access.preloaded ? preloaded_bytes : staged_bytes) += access.patch_bytes(row);
  }
  const Target& target = library.target();
  return library.can_tile(kernel) && preloaded_bytes <= preload_limit_bytes(target) &&
         staged_bytes <= target.shared_bytes() / 4;
}

LoweredGraph lower(const Graph& graph, Format precision, const ComputeLibrary& library) {
  OpBuilder builder(graph, precision);
  HostSide host(builder, graph);
  graph.reads_variables ? read_variables(builder, graph) : lower_inputs(builder, host, graph);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    builder.begin(static_cast<ValueId>(index));
    std::visit(
        [&]<typename Kind>(const Kind& primitive) {
          if constexpr (std::is_same_v<Kind, primitive::Reduce>) {
            lower_reduce(builder, node, primitive, library);
          } else if constexpr (std::is_same_v<Kind, primitive::Host>) {
            host.lower(static_cast<ValueId>(index), primitive);
          } else if constexpr (!std::is_same_v<Kind, primitive::Input> && !std::is_same_v<Kind, primitive::Literal>) {
            lower_node(builder, graph, node, primitive);
          }
        },
        node.primitive);
  }
  graph.writes_variables ? write_variables(builder, graph) : lower_outputs(builder, host, graph);
  return builder.finish();
}

}  // namespace tilecast
