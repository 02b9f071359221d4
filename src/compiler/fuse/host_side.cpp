#include "compiler/fuse/host_side.h"

#include "graph/elements.h"
#include "graph/host_ops.h"
#include "graph/queries.h"
#include "support/overloaded.h"

namespace tilecast {
namespace {

// A constant up to this size travels in its command. A larger one is kept with the weights, and fetched.
constexpr int64_t kMaxInlineElements = 1 << 14;

// A conversion streams whole rows, unless its two sides disagree about which elements are neighbours.
int64_t elements_moved_singly(const View& from, const View& to) {
  for (size_t axis = 0; axis < to.shape.size(); ++axis) {
    if (to.shape[axis] > 1 && to.strides[axis] == 1 && std::abs(from.strides[axis]) > 1) return element_count(to.shape);
  }
  return 0;
}

}  // namespace

Op host_op_on(const OpGraph& graph, HostOp host, const std::vector<Stored>& inputs,
              const std::vector<Stored>& outputs) {
  Op op;
  for (const Stored& input : inputs) {
    op.inputs.push_back(input.tensor);
    host.inputs.push_back({0, graph[input.tensor].format, input.view});
  }
  for (const Stored& output : outputs) {
    op.outputs.push_back(output.tensor);
    host.outputs.push_back({0, graph[output.tensor].format, output.view});
  }
  if (host.op == HostOp::kConvert) host.operations = elements_moved_singly(inputs[0].view, outputs[0].view);
  op.work = std::move(host);
  return op;
}

Stored HostSide::converted(const Stored& from, Format format) {
  const Stored to{new_tensor(format, from.view.shape), View::dense(from.view.shape)};
  builder_.emit(host_op_on(builder_.graph(), {std::string(HostOp::kConvert)}, {from}, {to}), "host");
  return to;
}

std::optional<Stored> HostSide::exact(ValueId value) {
  const Node& node = graph_[value];
  std::optional<Stored>& known = exact_[index_of(value)];
  if (known || !is_view(node)) return known;
  known = exact(node.inputs[0]);
  if (!known) return known;
  const Shape& shape = node.type.shape;
  if (std::holds_alternative<primitive::Reshape>(node.primitive) && !known->view.reshaped(shape)) {
    known = converted(*known, node.type.format);
  }
  const View from = known->view;
  known->view = std::visit(Overloaded{[&](const primitive::Transpose& p) { return from.transposed(p.order); },
                                      [&](const primitive::Slice& p) { return from.sliced(p.starts, p.steps, shape); },
                                      [&](const primitive::Broadcast& /*p*/) { return from.broadcast(shape); },
                                      [&](const auto& /*reshape*/) { return from.reshaped(shape).value(); }},
                           node.primitive);
  return known;
}

Stored HostSide::from_device(ValueId value) {
  const Stored stored = builder_.stored(value);
  const DenseTensor& tensor = builder_.graph()[stored.tensor];
  // Only whole tensors cross to the host.
  const bool is_part = element_count(stored.view.compact().shape) < element_count(tensor.shape);
  return tensor.constant || is_part ? builder_.copy(value) : stored;
}

Stored HostSide::operand(ValueId value) {
  const TensorType& type = graph_[value].type;
  if (const Constant* constant = constant_of(graph_[value]); constant != nullptr && has_data(*constant)) {
    const Shape shape = element_count(type.shape) == 0 ? type.shape : compact_shape(*constant);
    if (element_count(shape) <= kMaxInlineElements) {
      const View view = View::dense(shape);
      const TensorId tensor = new_tensor(type.format, shape);
      const host::Array array = host_array(leading_part(*constant, shape), type.format);
      const HostOp constant{.op = "constant", .attributes = host::as_attributes(array)};
      builder_.emit(host_op_on(builder_.graph(), constant, {}, {{tensor, view}}), "host");
      return {tensor, view.broadcast(type.shape)};
    }
  }
  const std::optional<Stored> on_host = exact(value);
  return on_host ? *on_host : from_device(value);
}

TensorList HostSide::emit(const Node& node, const primitive::HostOp& call) {
  const host::Signature signature = signature_of(graph_, call, node.inputs);
  std::vector<Stored> inputs, outputs;
  for (const ValueId input : node.inputs) inputs.push_back(operand(input));
  for (const host::Array& result : signature.results) {
    outputs.push_back({new_tensor(result.format, result.shape), View::dense(result.shape)});
  }
  const HostOp host{.op = call.name, .attributes = call.attributes, .operations = signature.operations};
  const Op op = host_op_on(builder_.graph(), host, inputs, outputs);
  builder_.emit(op, "host");
  return op.outputs;
}

void HostSide::lower(ValueId value, const primitive::HostOp& call) {
  const Node& node = graph_[value];
  const auto [entry, is_new] = calls_.try_emplace({call.name, call.attributes, node.inputs});
  if (is_new) entry->second = emit(node, call);
  const Stored result{entry->second[call.result], View::dense(node.type.shape)};
  exact_[index_of(value)] = result;
  // If nothing on the device reads the conversion, ordering drops it.
  builder_.define(builder_.result_format() == node.type.format ? result : converted(result, builder_.result_format()));
}

Stored HostSide::output(ValueId value) {
  if (graph_[value].type.format == Format::F64) return operand(value);
  return is_any_of<primitive::HostOp>(graph_[behind_views(graph_, value)]) ? exact(value).value() : from_device(value);
}

}  // namespace tilecast
