#include "compiler/fuse/op_builder.h"

#include <algorithm>

#include "compiler/fuse/layout.h"
#include "compiler/fuse/storage.h"
#include "graph/elements.h"

namespace tilecast {
namespace {

// The axes of `order` that are not mere repeats.
Shape distinct_axes(const Constant& constant, Shape order) {
  erase_if(order, [&](int64_t axis) {
    return constant.view.shape[axis] == 1 ||
           (constant.view.strides[axis] == 0 && (!constant.scale || constant.scale->view.strides[axis] == 0));
  });
  return order;
}

Constant with_axes(const Constant& constant, const Shape& axes) {
  return with_view(constant, [&](const View& view) {
    return axes.empty() ? View{{1}, {0}, view.offset} : view.transposed(axes);
  });
}

}  // namespace

OpBuilder::OpBuilder(const Graph& graph, Format precision, const PreciseValues& precise, const Target& target)
    : source_(graph),
      target_(target),
      precision_(precision),
      is_precise_(precise.find(graph)),
      formats_(choose_storage(graph, precision, is_precise_)),
      stored_(graph.nodes.size()) {
  // Few nodes make more than one of each, and growing these would move hundreds of bytes for every op.
  result_.graph.ops.reserve(graph.nodes.size());
  result_.graph.tensors.reserve(graph.nodes.size());
  result_.graph.layers.reserve(graph.nodes.size());
  result_.source_layers.reserve(graph.nodes.size());
}

void OpBuilder::begin(ValueId value) { current_ = value; }

void OpBuilder::define(Stored stored) {
  std::optional<ValueId>& value = graph().tensors[index_of(stored.tensor)].value;
  if (!value) value = current_;
  stored_[index_of(current_)] = std::move(stored);
}

bool OpBuilder::is_literal(ValueId value) const { return constant_of(source_[value]) != nullptr; }

const View& OpBuilder::view_of(ValueId value) const {
  return is_literal(value) ? constant_of(source_[value])->view : stored_[index_of(value)].value().view;
}

Stored OpBuilder::pack(const Node& literal, const Shape& order, Format float_format) {
  const Shape axes = distinct_axes(*constant_of(literal), order);
  const Constant constant = with_axes(*constant_of(literal), axes);
  const Constant::Source& source = *constant.source;
  const bool is_fixed = !is_float(literal.type.format) || literal.type.format == Format::F8 || source.keeps_format;
  const Format format = is_fixed ? source.format : float_format;
  auto [entry, is_new] = packed_.try_emplace(key_of(constant, format));
  if (is_new) entry->second = graph().add({.format = format, .shape = constant.view.shape, .constant = constant});

  View view{literal.type.shape, Shape(order.size(), 0)};
  const Shape strides = dense_strides(constant.view.shape);
  for (size_t at = 0; at < axes.size(); ++at) view.strides[axes[at]] = strides[at];
  return {entry->second, view};
}

bool OpBuilder::is_read_by_layer(ValueId value) const {
  const Node& reader = source_[current_];
  const auto operand = static_cast<size_t>(std::ranges::find(reader.inputs, value) - reader.inputs.begin());
  return operand < multiplied_operands(reader) && !multiplies_precisely(reader, is_precise_);
}

// One pass of the vector unit costs less than multiplying in fp32.
TensorId OpBuilder::rounded(TensorId tensor) {
  const DenseTensor& wide = graph()[tensor];
  if (wide.format != Format::F32 || precision_ == Format::F32 || wide.constant || wide.state) return tensor;
  const auto [entry, is_new] = rounded_.try_emplace(tensor);
  if (!is_new) return entry->second;
  const Shape shape = wide.shape;
  entry->second = graph().add({precision_, shape});
  Op op{.work = Kernel{.extents = shape,
                       .parallel_axes = static_cast<int>(shape.size()),
                       .output = access_of(precision_, View::dense(shape)),
                       .body = {{Arithmetic::Convert, Format::F32, {Term::input(0)}}}},
        .outputs = {entry->second}};
  add_input(op, tensor, access_of(Format::F32, View::dense(shape)));
  emit(std::move(op), "copy");
  return entry->second;
}

Stored OpBuilder::stored(ValueId value, const Shape& order) {
  const bool rounds = is_read_by_layer(value);
  if (is_literal(value))
    return pack(source_[value], order, is_precise_[index_of(value)] && !rounds ? Format::F32 : precision_);
  const Stored whole = stored_[index_of(value)].value();
  return {rounds ? rounded(whole.tensor) : whole.tensor, whole.view};
}

Stored OpBuilder::stored(ValueId value) { return stored(value, natural_order(source_[value].type.shape.size())); }

Op OpBuilder::new_op(const Shape& parallel, const Shape& reduction) {
  const TensorId result = new_tensor(parallel);
  Kernel kernel{.extents = graph()[result].shape};
  kernel.parallel_axes = kernel.rank();
  kernel.output = access_of(result_format(), View::dense(kernel.extents));
  kernel.extents.insert(kernel.extents.end(), reduction.begin(), reduction.end());
  return {.work = std::move(kernel), .outputs = {result}};
}

Access OpBuilder::access(const Stored& stored, std::span<const int> axes) const {
  return access_of(result_.graph[stored.tensor].format, stored.view, axes);
}

void OpBuilder::add_input(Op& op, TensorId tensor, Access access) const {
  Kernel& kernel = *op.kernel();
  access = restricted(access, Box::whole(kernel.extents));
  access.preloaded = result_.graph[tensor].constant && kernel.runs_on_engines() && !access.padded(kernel.extents);
  kernel.inputs.push_back(std::move(access));
  op.inputs.push_back(tensor);
}

Term OpBuilder::term(Op& op, ValueId value, const Shape& order, const Shape& domain) {
  const Node& node = source_[value];
  if (const std::byte* element = sole_element(node)) {
    const Format source_format = constant_of(node)->source->format;
    if (is_float(node.type.format)) return Term::immediate(Format::F32, read_float(source_format, element));
    return {Term::Kind::Immediate, read_integer(source_format, element), node.type.format};
  }
  const Stored input = stored(value, order);
  add_input(op, input.tensor, access_of(graph()[input.tensor].format, in_domain(input.view, order, domain).value()));
  return Term::input(op.inputs.size() - 1);
}

void OpBuilder::emit(Op op, const std::string& kind, LayerNames names) {
  if (const Kernel* kernel = op.kernel()) op.macs = kernel->macs();
  op.layer = static_cast<int32_t>(graph().layers.size());
  graph().layers.push_back({names.front(), kind});
  graph().ops.push_back(std::move(op));
  result_.source_layers.push_back(std::move(names));
}

void OpBuilder::emit(Op op, const std::string& kind) {
  LayerNames names;
  for (int32_t layer : source_[current_].layers) names.push_back(source_.layer_names[layer]);
  if (names.empty()) names.push_back(kind);
  emit(std::move(op), kind, std::move(names));
}

Op OpBuilder::copy_into(TensorId tensor, const View& place, ValueId value, const Shape& order) {
  Op op{.work = Kernel{.extents = place.shape,
                       .parallel_axes = static_cast<int>(place.shape.size()),
                       .output = access_of(graph()[tensor].format, place)},
        .outputs = {tensor}};
  const Term source = term(op, value, order, place.shape);
  op.kernel()->body = {{Arithmetic::Convert, kernel_format(source_[value].type.format), {source}}};
  return op;
}

Stored OpBuilder::copy(ValueId value, std::optional<Format> format) {
  const Shape& shape = source_[value].type.shape;
  const TensorId result = new_tensor(shape);
  Op op = copy_into(result, View::dense(at_least_one_axis(shape)), value, natural_order(shape.size()));
  // The copy is of the value, whatever node it is made for.
  if (!format) format = op.inputs.empty() ? formats_[index_of(value)] : graph()[op.inputs[0]].format;
  graph().tensors[index_of(result)].format = op.kernel()->output.format = *format;
  emit(std::move(op), "copy");
  return {result, View::dense(shape)};
}

}  // namespace tilecast
