#include "compiler/fuse/lower.h"

#include <algorithm>

#include "compiler/fuse/host_side.h"
#include "compiler/fuse/layout.h"
#include "compiler/fuse/ports.h"
#include "compiler/fuse/updates.h"
#include "support/error.h"

namespace tilecast {
namespace {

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
    builder.emit(builder.copy_into(whole.tensor, place.transposed(order), input, order), "copy");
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

}  // namespace

bool fits_whole_rows(const Kernel& kernel, const ComputeLibrary& library) {
  const Shape row = kernel.smallest_part();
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

LoweredGraph lower(const Graph& graph, Format precision, const PreciseValues& precise, const ComputeLibrary& library) {
  OpBuilder builder(graph, precision, precise, library.target());
  HostSide host(builder, graph);
  Updates updates(builder, graph);
  lower_inputs(builder, host, graph);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    builder.begin(static_cast<ValueId>(index));
    std::visit(
        [&]<typename Kind>(const Kind& primitive) {
          if constexpr (std::is_same_v<Kind, primitive::Reduce>) {
            lower_reduce(builder, node, primitive, library);
          } else if constexpr (std::is_same_v<Kind, primitive::HostOp>) {
            host.lower(static_cast<ValueId>(index), primitive);
          } else if constexpr (std::is_same_v<Kind, primitive::State>) {
            updates.lower(node, primitive);
          } else if constexpr (std::is_same_v<Kind, primitive::Scatter>) {
            updates.lower(static_cast<ValueId>(index), primitive);
          } else if constexpr (!std::is_same_v<Kind, primitive::Update> && !std::is_same_v<Kind, primitive::Input> &&
                               !std::is_same_v<Kind, primitive::Literal>) {
            lower_node(builder, graph, node, primitive);
          }
        },
        node.primitive);
  }
  lower_outputs(builder, host, graph);
  updates.lower_updates();
  return builder.finish();
}

}  // namespace tilecast
