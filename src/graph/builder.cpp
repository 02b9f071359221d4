#include "graph/builder.h"

#include <algorithm>
#include <utility>

#include "graph/bounded.h"
#include "graph/elements.h"
#include "graph/folding.h"
#include "graph/queries.h"
#include "graph/rules.h"
#include "graph/size_table.h"
#include "support/scalar_arithmetic.h"
#include "support/text.h"

namespace tilecast {

GraphBuilder::GraphBuilder(std::vector<std::string> layer_names) { graph_.layer_names = std::move(layer_names); }

void GraphBuilder::set_layer(const std::string& name) {
  const auto [entry, is_new] = layer_numbers_.try_emplace(name, static_cast<int32_t>(graph_.layer_names.size()));
  if (is_new) graph_.layer_names.push_back(name);
  layers_ = {entry->second};
}

void GraphBuilder::merge_layers(ValueId value, const LayerList& layers) {
  Node& target = graph_.nodes[index_of(value)];
  if (target.inputs.empty()) return;
  for (const int32_t layer : layers) {
    const auto place = std::ranges::lower_bound(target.layers, layer);
    if (place == target.layers.end() || *place != layer) target.layers.insert(place, layer);
  }
}

void GraphBuilder::refuse(ErrorKind kind, const std::string& message) const {
  if (layers_.empty()) throw Error(kind, message);
  fail(kind, "layer '{}': {}", graph_.layer_names[layers_.front()], message);
}

const Node& GraphBuilder::node(ValueId value) const {
  ensure(index_of(value) < graph_.nodes.size(), "the value is not of this graph");
  return graph_[value];
}

std::optional<Constant> GraphBuilder::contents(ValueId value) const {
  const Constant* constant = constant_of(node(value));
  if (constant == nullptr || !has_data(*constant)) return std::nullopt;
  return *constant;
}

int64_t GraphBuilder::axis_index(int64_t axis, int64_t rank) const {
  require(axis >= -rank && axis < rank, "axis {} is out of range for a tensor of {} axes", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Shape GraphBuilder::broadcast_shape(const Shape& a, const Shape& b) const {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Shape result = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& extent = result[a.size() - b.size() + axis];
    if (extent == 1) extent = b[axis];
    if (b[axis] != extent && b[axis] != 1) {
      refuse(ErrorKind::Model, fmt::format("the shapes {} and {} do not broadcast", shape_text(a), shape_text(b)));
    }
  }
  return result;
}

ValueId GraphBuilder::append(Node node) {
  if (std::ssize(graph_.nodes) >= kMaxNodes) {
    refuse(ErrorKind::Unsupported, fmt::format("the graph is beyond the limit of {} nodes", kMaxNodes));
  }
  if (!node.inputs.empty()) node.layers = layers_;
  graph_.nodes.push_back(std::move(node));
  return static_cast<ValueId>(graph_.nodes.size() - 1);
}

ValueId GraphBuilder::add(Primitive primitive, ValueList inputs, TensorType type) {
  for (const ValueId input : inputs) node(input);
  Node made{std::move(primitive), std::move(inputs), std::move(type)};
  in_layer([&] { check_node(graph_, made); });
  if (std::ranges::any_of(made.inputs, [&](ValueId input) { return bounds_.contains(input); })) {
    return add_bounded(*this, std::move(made));
  }
  if (const std::optional<ValueId> folded = fold(*this, made)) return *folded;
  return append(std::move(made));
}

ValueId GraphBuilder::input(std::string name, TensorType type) {
  if (std::ssize(type.shape) > kMaxModelRank) {
    fail(ErrorKind::Unsupported, "input '{}' has {} axes, and the limit is {}", name, type.shape.size(), kMaxModelRank);
  }
  const Node made{primitive::Input{}, {}, std::move(type)};
  check_node(graph_, made);
  graph_.inputs.push_back({std::move(name), append(made)});
  return element_count(made.type.shape) == 0 ? constant(made.type, {}) : graph_.inputs.back().value;
}

void GraphBuilder::output(std::string name, ValueId value) {
  node(value);
  graph_.outputs.push_back({std::move(name), value});
}

ValueId GraphBuilder::state(primitive::State state, const TensorType& type) {
  if (element_count(type.shape) == 0) return constant(type, {});
  const std::string name = state.name;
  if (!states_.contains(name)) states_.emplace(name, add(std::move(state), {}, type));
  const TensorType& known = node(states_.at(name)).type;
  require(known == type, "the state '{}' is {}, and cannot also be {}", printable(name), to_text(known), to_text(type));
  return states_.at(name);
}

void GraphBuilder::update(ValueId state, ValueId value) {
  if (value == state || element_count(shape(state)) == 0) return;
  add(primitive::Update{}, {state, value}, type(state));
  require(updated_.insert(state).second, "the state '{}' is updated twice; give only its last value",
          printable(as<primitive::State>(node(state))->name));
}

ValueId GraphBuilder::alias(ValueId value) { return append({primitive::Reshape{}, {value}, type(value)}); }

// No node reads a bounded value itself.
ValueId GraphBuilder::with_bound(const Bound& bound) { return bounds_.emplace(alias(bound.whole), bound).first->first; }

const GraphBuilder::Bound* GraphBuilder::bound_of(ValueId value) const {
  const auto found = bounds_.find(value);
  return found == bounds_.end() ? nullptr : &found->second;
}

void GraphBuilder::note_live_part(const Graph::LivePart& part, int64_t bound) {
  graph_.live_parts.push_back(part);
  const auto is_same = [&](const Graph::Size& size) { return size.value == part.size; };
  if (std::none_of(graph_.sizes.rbegin(), graph_.sizes.rend(), is_same)) {
    graph_.sizes.push_back({layer_name(), part.size, bound});
  }
}

SizeTable& GraphBuilder::sizes() {
  if (!sizes_) sizes_ = std::make_shared<SizeTable>(*this);
  return *sizes_;
}

Graph GraphBuilder::finish() {
  for (size_t at = 0, own = graph_.outputs.size(); at < own; ++at) {
    const Bound* bound = bound_of(graph_.outputs[at].value);
    if (bound == nullptr) continue;
    if (bound->counts.size() > 1) {
      fail(ErrorKind::Unsupported,
           "output '{}' has {} axes whose sizes depend on data, and the limit is 1; pad the others",
           printable(graph_.outputs[at].name), bound->counts.size());
    }
    graph_.outputs[at].value = bound->whole;
    graph_.outputs.push_back({graph_.outputs[at].name, bound->counts.begin()->second});
    graph_.counts.push_back({at, bound->counts.begin()->first});
  }
  states_.clear();
  updated_.clear();
  bounds_.clear();
  sizes_.reset();
  layers_.clear();
  layer_numbers_.clear();
  return std::exchange(graph_, {});
}

ValueId GraphBuilder::literal(Constant constant, Format format) {
  TensorType type{format, constant.view.shape};
  return add(primitive::Literal{std::move(constant)}, {}, std::move(type));
}

ValueId GraphBuilder::constant(const TensorType& type, Bytes bytes) {
  in_layer([&] { check_shape(type.shape); });
  return literal(dense_constant(type.format, type.shape, std::move(bytes)), type.format);
}

ValueId GraphBuilder::floats(const TensorType& type, const std::vector<double>& values) {
  return literal(store(working_format(type.format), type.shape, values), type.format);
}

ValueId GraphBuilder::integers(const TensorType& type, const std::vector<int64_t>& values) {
  return literal(store(working_format(type.format), type.shape, values), type.format);
}

ValueId GraphBuilder::full(const TensorType& type, double value) {
  return broadcast(floats({type.format, {}}, {value}), type.shape);
}

ValueId GraphBuilder::identity(const TensorType& type, Arithmetic op) {
  if (is_float(type.format)) return full(type, float_identity(op));
  return broadcast(integers({type.format, {}}, {integer_identity(op, type.format)}), type.shape);
}

ValueId GraphBuilder::elementwise(Arithmetic op, ValueList operands) {
  require(!operands.empty(), "{} has no operands", info_of(op).name);
  if (!bounds_.empty()) align_bounds(*this, operands);
  TensorType result{is_comparison(op) ? Format::Bool : format(operands.back()), {}};
  for (const ValueId operand : operands) result.shape = broadcast_shape(result.shape, node(operand).type.shape);
  for (ValueId& operand : operands) operand = broadcast(operand, result.shape);
  return add(primitive::Elementwise{op}, std::move(operands), std::move(result));
}

ValueId GraphBuilder::convert(ValueId x, Format format) {
  return add(primitive::Elementwise{Arithmetic::Convert}, {x}, {format, shape(x)});
}

ValueId GraphBuilder::reshape(ValueId x, Shape shape) {
  return add(primitive::Reshape{}, {x}, {format(x), std::move(shape)});
}

ValueId GraphBuilder::transpose(ValueId x, Shape order) {
  for (int64_t& axis : order) axis = axis_index(axis, std::ssize(node(x).type.shape));
  Shape result = permuted(shape(x), order);
  return add(primitive::Transpose{std::move(order)}, {x}, {format(x), std::move(result)});
}

ValueId GraphBuilder::slice(ValueId x, Shape starts, Shape steps, Shape shape) {
  for (size_t axis = 0; axis < std::min(steps.size(), shape.size()); ++axis) {
    if (shape[axis] <= 1) steps[axis] = 1;
  }
  return add(primitive::Slice{std::move(starts), std::move(steps)}, {x}, {format(x), std::move(shape)});
}

ValueId GraphBuilder::broadcast(ValueId x, Shape shape) {
  return add(primitive::Broadcast{}, {x}, {format(x), std::move(shape)});
}

ValueId GraphBuilder::concat(ValueList parts, int64_t axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  TensorType result = type(parts[0]);
  axis = axis_index(axis, std::ssize(result.shape));
  result.shape[axis] = 0;
  for (const ValueId part : parts) {
    const Shape& extents = node(part).type.shape;
    if (axis < std::ssize(extents)) result.shape[axis] += extents[axis];
  }
  return add(primitive::Concat{axis}, std::move(parts), std::move(result));
}

ValueId GraphBuilder::pad(ValueId x, Shape before, const Shape& after, double fill) {
  TensorType result = type(x);
  require(before.size() == result.shape.size() && after.size() == before.size(),
          "padding needs two amounts for each of the {} axes", result.shape.size());
  for (size_t axis = 0; axis < before.size(); ++axis) {
    for (const int64_t amount : {before[axis], after[axis]}) {
      require(amount >= 0 && amount <= kMaxElements, "cannot pad by {}", amount);
    }
    result.shape[axis] += before[axis] + after[axis];
  }
  return add(primitive::Pad{std::move(before), fill}, {x}, std::move(result));
}

ValueId GraphBuilder::gather(ValueId table, ValueId indices, int64_t axis) {
  TensorType result = type(table);
  axis = axis_index(axis, std::ssize(result.shape));
  const Shape picked = shape(indices);
  result.shape.insert(result.shape.erase(result.shape.begin() + axis), picked.begin(), picked.end());
  return add(primitive::Gather{axis}, {table, indices}, std::move(result));
}

ValueId GraphBuilder::scatter(ValueId table, ValueId indices, ValueId rows, int64_t axis) {
  Shape picked = shape(table);
  axis = axis_index(axis, std::ssize(picked));
  picked[axis] = element_count(shape(indices));
  return add(primitive::Scatter{axis}, {table, indices, broadcast(rows, picked)}, type(table));
}

ValueId GraphBuilder::reduce(Arithmetic op, ValueId x, Shape axes) {
  TensorType result = type(x);
  for (int64_t& axis : axes) {
    axis = axis_index(axis, std::ssize(result.shape));
    result.shape[axis] = 1;
  }
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return add(primitive::Reduce{op, std::move(axes)}, {x}, std::move(result));
}

void GraphBuilder::broadcast_batches(ValueList& matrices) {
  Shape batch;
  for (const ValueId matrix : matrices) {
    const Shape extents = shape(matrix);
    require(extents.size() >= 2, "a matrix needs two axes, but the shape is {}", shape_text(extents));
    batch = broadcast_shape(batch, Shape(extents.begin(), extents.end() - 2));
  }
  for (ValueId& matrix : matrices) {
    Shape extents = shape(matrix);
    extents.insert(extents.erase(extents.begin(), extents.end() - 2), batch.begin(), batch.end());
    matrix = broadcast(matrix, std::move(extents));
  }
}

ValueId GraphBuilder::matmul(ValueId left, ValueId right) {
  ValueList operands{left, right};
  broadcast_batches(operands);
  TensorType result = type(operands[0]);
  result.shape.back() = shape(right).back();
  return add(primitive::MatMul{}, std::move(operands), std::move(result));
}

Shape GraphBuilder::slid_shape(ValueId x, const Shape& kernel, const SlidingWindow& window,
                               const Shape& pads_after) const {
  Shape result = shape(x);
  in_layer([&] { check_window(window, pads_after, kernel, result); });
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t padded = window.pads_before[axis] + result[axis + 1] + pads_after[axis];
    const int64_t reach = (kernel[axis] - 1) * window.dilations[axis] + 1;
    require(reach <= padded, "the kernel spans {} elements, but the padded input has only {}", reach, padded);
    result[axis + 1] = (padded - reach) / window.strides[axis] + 1;
  }
  return result;
}

ValueId GraphBuilder::conv(ValueId x, ValueId weights, SlidingWindow window, const Shape& pads_after, int64_t groups) {
  const Shape filters = shape(weights);
  require(filters.size() >= 3, "the weights {} have no spatial axis", shape_text(filters));
  Shape result = slid_shape(x, Shape(filters.begin(), filters.end() - 2), window, pads_after);
  if (bounds_.contains(x)) {
    return slide_bounded({*this, x}, Arithmetic::Add, filters, window, pads_after,
                         [&](ValueId whole) { return conv(whole, weights, window, pads_after, groups); });
  }
  result.back() = filters.back();
  return add(primitive::Conv{std::move(window), groups}, {x, weights}, {format(x), std::move(result)});
}

ValueId GraphBuilder::pool(Arithmetic op, ValueId x, Shape kernel, SlidingWindow window, const Shape& pads_after) {
  Shape result = slid_shape(x, kernel, window, pads_after);
  if (bounds_.contains(x)) {
    return slide_bounded({*this, x}, op, kernel, window, pads_after,
                         [&](ValueId whole) { return pool(op, whole, kernel, window, pads_after); });
  }
  return add(primitive::Pool{op, std::move(kernel), std::move(window)}, {x}, {format(x), std::move(result)});
}

ValueId GraphBuilder::attention(ValueId q, ValueId k, ValueId v, std::optional<ValueId> bias, double scale) {
  ValueList operands{q, k, v};
  broadcast_batches(operands);
  TensorType result = type(operands[0]);
  if (bias) {
    result.shape.back() = shape(operands[1])[result.shape.size() - 2];
    operands.push_back(broadcast(*bias, result.shape));
  }
  result.shape.back() = shape(v).back();
  return add(primitive::Attention{scale}, std::move(operands), std::move(result));
}

ValueId GraphBuilder::paged_attention(primitive::PagedAttention attention, ValueList operands) {
  using enum primitive::PagedAttention::Operand;
  require(operands.size() > Values && !shape(operands[Queries]).empty() && !shape(operands[Values]).empty(),
          "attention needs queries, keys and values");
  TensorType result = type(operands[Queries]);
  result.shape.back() = shape(operands[Values]).back() + 2;
  return add(attention, std::move(operands), std::move(result));
}

}  // namespace tilecast
