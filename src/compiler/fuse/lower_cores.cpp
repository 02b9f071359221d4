#include <algorithm>
#include <limits>

#include "compiler/fuse/layout.h"
#include "compiler/fuse/lower.h"
#include "compiler/ir/reduction.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

int rank_of(const Shape& shape) { return static_cast<int>(shape.size()); }

Format accumulator_for(Format format) {
  return is_float(format) ? Format::F32 : format == Format::U64 ? Format::U64 : Format::I64;
}

// Completes a kernel whose inputs so far are its core's.
void emit_core(OpBuilder& builder, const Node& node, Op op, Core core, Arithmetic fold, const std::string& kind) {
  Kernel& kernel = *op.kernel();
  // The only integers that the tensor unit has are bytes, which it sums in 32 bits. Positions and angles
  // cannot go through one that rounds them.
  const bool sums_bytes = core == Core::Mac && node.type.format == Format::I32 &&
                          kernel.inputs[1].format == Format::I8 && array_rate(builder.target(), Format::I8) > 0;
  const bool suits_array =
      is_float(node.type.format)
          ? !builder.target().engine.f32_as_bf16 || !builder.is_precise_product(node) || kernel.inputs.size() > 2
          : sums_bytes;
  kernel.core = core == Core::Mac && !suits_array ? Core::Reduce : core;
  kernel.core_inputs = kernel.inputs.size();
  kernel.fold = fold;
  const bool picks_bytes =
      fold == Arithmetic::Max && (node.type.format == Format::I8 || node.type.format == Format::U8);
  kernel.accumulator = sums_bytes ? Format::I32 : picks_bytes ? Format::F32 : accumulator_for(node.type.format);
  kernel.body = {{Arithmetic::Convert, kernel_format(node.type.format), {Term{}}}};
  builder.emit(std::move(op), kind);
}

void add_input(OpBuilder& builder, Op& op, const Stored& input, const AxisList& axes) {
  builder.add_input(op, input.tensor, builder.access(input, axes));
}

// Weights keep the layout that they came in, [K, N] or [N, K], so that tied ones are stored once.
Stored matrix(OpBuilder& builder, ValueId value) {
  const View& view = builder.view_of(value);
  Shape order = natural_order(view.shape.size());
  const size_t last = order.size() - 1;
  if (view.strides[last - 1] == 1 && view.strides[last] > 1) std::swap(order[last - 1], order[last]);
  return builder.stored(value, order);
}

// Adds the dimensions that slide: spatial axis i is parallel axis 1 + i, and has its taps at axis `first_tap + i`.
Access sliding_access(OpBuilder& builder, const Stored& input, const SlidingWindow& window, int first_tap) {
  const View& view = input.view;
  Access access = builder.access({input.tensor, {{view.shape[0]}, {view.strides[0]}, view.offset}}, AxisList{0});
  for (int at = 0; at < rank_of(window.strides); ++at) {
    access.dims.push_back({view.shape[1 + at], view.strides[1 + at], 1 + at, window.strides[at], first_tap + at,
                           window.dilations[at], -window.pads_before[at]});
  }
  return access;
}

// A window of one tap without padding is a plain strided view, which skips the rows between and can be coalesced.
void drop_single_taps(Access& access, const Shape& extents) {
  for (Dim& dim : access.dims) {
    if (dim.tap == kNoAxis || extents[dim.tap] > 1 || dim.padded(extents)) continue;
    access.offset += dim.start * dim.stride;
    dim = {.size = extents[dim.axis], .stride = dim.stride * dim.step, .axis = dim.axis};
  }
}

void add_dim(Access& access, int64_t size, int64_t stride, int axis) {
  if (size > 1 && stride != 0) access.dims.push_back({.size = size, .stride = stride, .axis = axis});
}

// The vector unit's lanes run along a group's bytes. Where those would leave half of them idle, they run across the
// columns, which then have to be adjacent in memory.
Shape order_for_unpacking(const Shape& codes, int64_t group_bytes, const Target& target) {
  Shape order = natural_order(codes.size());
  const bool fills_lanes = 2 * group_bytes > target.engine.vector_alignment;
  if (fills_lanes || codes.back() < target.engine.vector_alignment) std::swap(order[order.size() - 2], order.back());
  return order;
}

// Splits the kernel's last axis, its depth, as Kernel::unpacks says. `axes` are those of the unpacked weights.
void add_packed_weights(OpBuilder& builder, Op& op, const Node& unpack, const AxisList& axes) {
  Kernel& kernel = *op.kernel();
  kernel.codes = std::get<primitive::Unpack>(unpack.primitive).codes;
  const int depth = kernel.rank() - 1;
  const int64_t groups = builder.view_of(unpack.inputs[1]).shape[axes.size() - 2];
  const int64_t per_byte = is_half_byte(kernel.codes) ? 2 : 1;
  const int64_t group_bytes = kernel.extents[depth] / groups / per_byte;
  kernel.extents[depth] = groups;
  kernel.extents.insert(kernel.extents.end(), {per_byte, group_bytes});
  const auto split = [&](Access& access, int64_t parts) {
    const auto dim = std::ranges::find(access.dims, depth, &Dim::axis);
    if (dim == access.dims.end()) return;
    const int64_t stride = dim->stride;
    access.dims.erase(dim);
    add_dim(access, groups, stride * group_bytes * parts, depth);
    add_dim(access, parts, stride * group_bytes, depth + 1);
    add_dim(access, group_bytes, stride, depth + 2);
  };
  split(kernel.inputs[0], per_byte);

  Shape order = order_for_unpacking(builder.view_of(unpack.inputs[0]).shape, group_bytes, builder.target());
  // A convolution's filters are outermost, as those of other codes are.
  if (order.back() != std::ssize(order) - 1 && axes.front() >= kernel.parallel_axes) {
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  }
  for (size_t at = 0; at < unpack.inputs.size(); ++at) {
    const Stored stored = builder.stored(unpack.inputs[at], order);
    Access access = builder.access(stored, axes);
    if (at == 0) split(access, 1);
    builder.add_input(op, stored.tensor, std::move(access));
  }
}

bool is_packed(const Node& weights) { return std::holds_alternative<primitive::Unpack>(weights.primitive); }

// A reduction over the axes that are innermost in memory becomes a step of the body, which norms and softmax can fuse.
bool lower_as_rows(OpBuilder& builder, const Node& node, const primitive::Reduce& reduce,
                   const ComputeLibrary& library) {
  const Stored input = builder.stored(node.inputs[0]);
  const Shape order = memory_order(input.view);
  Shape domain;
  int64_t row = 1;
  for (int64_t axis : order) {
    const bool is_reduced = std::ranges::binary_search(reduce.axes, axis);
    if (!is_reduced && row > 1 && input.view.shape[axis] > 1) return false;
    if (is_reduced) row *= input.view.shape[axis];
    if (!is_reduced) domain.push_back(input.view.shape[axis]);
  }
  domain.push_back(row);
  const DenseTensor tensor = builder.graph()[input.tensor];
  if (tensor.shape.back() == row && covers(input.view, order, element_count(tensor.shape))) domain = tensor.shape;
  const std::optional<View> view = in_domain(input.view, order, domain);
  if (row == 1 || !view || view->strides.back() != 1) return false;

  Shape rows = domain;
  rows.back() = 1;
  Op op = builder.new_op(rows);
  Kernel& kernel = *op.kernel();
  kernel.extents = domain;
  builder.add_input(op, input.tensor, access_of(tensor.format, *view));
  kernel.body = {{reduce.op, accumulator_for(node.type.format), {Term::input(0)}, true, true},
                 {Arithmetic::Convert, kernel_format(node.type.format), {Term::step(0)}, false, true}};
  if (!fits_whole_rows(kernel, library)) return false;
  builder.define({op.outputs[0], stored_in_order(node.type.shape, order)});
  builder.emit(std::move(op), "vector");
  return true;
}

// Cutting the banks' axis then gives each shard its own experts.
void divide_into_banks(Kernel& kernel, int64_t banks) {
  Routing& routing = kernel.routing.value();
  routing.banks = banks;
  routing.experts /= banks;
  for (size_t input = 0; input < kernel.inputs.size(); ++input) {
    std::vector<Dim>& dims = kernel.inputs[input].dims;
    const auto experts = std::ranges::find(dims, kNoAxis, &Dim::axis);
    if (input == kernel.core_inputs || experts == dims.end()) continue;
    experts->size = routing.experts;
    dims.insert(experts, {.size = banks, .stride = experts->stride * routing.experts, .axis = Routing::kBankAxis});
  }
}

}  // namespace

void lower_node(OpBuilder& builder, const Graph& graph, const Node& node, const primitive::MatMul&) {
  const int rank = rank_of(node.type.shape);
  const AxisList batch = axes_between(0, rank - 2);
  Op op = builder.new_op(node.type.shape, {graph[node.inputs[0]].type.shape.back()});
  add_input(builder, op, matrix(builder, node.inputs[0]), batch + AxisList{rank - 2, rank});
  const AxisList weight_axes = batch + AxisList{rank, rank - 1};
  if (is_packed(graph[node.inputs[1]])) {
    add_packed_weights(builder, op, graph[node.inputs[1]], weight_axes);
  } else {
    add_input(builder, op, matrix(builder, node.inputs[1]), weight_axes);
  }
  builder.define({op.outputs[0], View::dense(node.type.shape)});
  emit_core(builder, node, std::move(op), Core::Mac, Arithmetic::Add, "matmul");
}

void lower_node(OpBuilder& builder, const Graph& graph, const Node& node, const primitive::GroupedMatMul& grouped) {
  constexpr int kRows = 0;
  const int depth = rank_of(node.type.shape);
  const int columns = depth - 1;
  Op op = builder.new_op(node.type.shape, {graph[node.inputs[0]].type.shape.back()});
  Kernel& kernel = *op.kernel();
  add_input(builder, op, matrix(builder, node.inputs[0]),
            axes_between(kRows, rank_of(graph[node.inputs[0]].type.shape) - 1) + AxisList{depth});
  const AxisList weight_axes = {kNoAxis, depth, columns};
  if (is_packed(graph[node.inputs[1]])) {
    add_packed_weights(builder, op, graph[node.inputs[1]], weight_axes);
  } else {
    add_input(builder, op, matrix(builder, node.inputs[1]), weight_axes);
  }
  kernel.core = Core::Mac;
  kernel.core_inputs = kernel.inputs.size();
  kernel.accumulator = is_float(kernel.inputs[0].format) ? Format::F32 : Format::I32;

  const Stored sizes = builder.stored(node.inputs[2]);
  const int64_t experts = sizes.view.shape[0];
  builder.add_input(op, sizes.tensor, {Format::I32, sizes.view.offset, {{experts, sizes.view.strides[0]}}});
  kernel.inputs[0].preloaded = kernel.inputs.back().preloaded = false;
  kernel.routing = Routing{static_cast<int32_t>(node.inputs[2]), experts, grouped.picks};

  kernel.body = {{Arithmetic::Convert, Format::F32, {Term{}}}};
  for (size_t at = 3; at < node.inputs.size(); ++at) {
    add_input(builder, op, builder.stored(node.inputs[at]), {kNoAxis, columns});
    kernel.body.push_back({at == 3 && grouped.is_scaled ? Arithmetic::Mul : Arithmetic::Add,
                           Format::F32,
                           {Term::step(kernel.body.size() - 1), Term::input(kernel.inputs.size() - 1)}});
  }
  if (grouped.banks > 1) divide_into_banks(kernel, grouped.banks);
  builder.define({op.outputs[0], View::dense(node.type.shape)});
  builder.emit(std::move(op), "matmul");
}

void lower_node(OpBuilder& builder, const Graph& graph, const Node& node, const primitive::Conv& conv) {
  const Shape& weights_shape = graph[node.inputs[1]].type.shape;
  const int spatial = rank_of(weights_shape) - 2;
  const int64_t group_inputs = weights_shape[spatial];
  const int64_t group_outputs = weights_shape.back() / conv.groups;
  const bool is_depthwise = conv.groups > 1 && group_inputs == 1 && group_outputs == 1;

  Shape parallel = node.type.shape;
  if (conv.groups > 1 && !is_depthwise) {
    parallel.back() = conv.groups;
    parallel.push_back(group_outputs);
  }
  const int group_axis = spatial + 1;
  const int first_tap = rank_of(parallel);
  Op op = builder.new_op(parallel, Shape(weights_shape.begin(), weights_shape.end() - 1));

  const Stored input = builder.stored(node.inputs[0]);
  Access patch = sliding_access(builder, input, conv.window, first_tap);
  drop_single_taps(patch, op.kernel()->extents);
  add_dim(patch, conv.groups, input.view.strides.back() * group_inputs, group_axis);
  add_dim(patch, group_inputs, input.view.strides.back(), first_tap + spatial);
  builder.add_input(op, input.tensor, std::move(patch));

  const AxisList depth = axes_between(first_tap, first_tap + spatial + 1);
  if (is_packed(graph[node.inputs[1]])) {
    add_packed_weights(builder, op, graph[node.inputs[1]], depth + AxisList{first_tap - 1});
  } else {
    // Codes keep their filters outermost: the few of one engine would not fill a burst otherwise.
    const bool is_narrow = size_bytes(graph[node.inputs[1]].type.format) == 1;
    Stored weights = builder.stored(node.inputs[1], is_narrow ? memory_order(builder.view_of(node.inputs[1]))
                                                              : natural_order(weights_shape.size()));
    Shape by_group = weights_shape;
    by_group.back() = conv.groups;
    by_group.push_back(group_outputs);
    weights.view = weights.view.reshaped(by_group).value();
    add_input(builder, op, weights, depth + AxisList{group_axis, first_tap - 1});
  }

  builder.define({op.outputs[0], View::dense(node.type.shape)});
  // One channel per group would use a single cell of the MAC array.
  emit_core(builder, node, std::move(op), is_depthwise ? Core::Reduce : Core::Mac, Arithmetic::Add, "conv");
}

void lower_node(OpBuilder& builder, const Graph&, const Node& node, const primitive::Pool& pool) {
  const int rank = rank_of(node.type.shape);
  Op op = builder.new_op(node.type.shape, pool.kernel);
  const Stored input = builder.stored(node.inputs[0]);
  Access patch = sliding_access(builder, input, pool.window, rank);
  drop_single_taps(patch, op.kernel()->extents);
  add_dim(patch, node.type.shape.back(), input.view.strides.back(), rank - 1);
  patch.fill = pool.op == Arithmetic::Max ? -std::numeric_limits<double>::infinity() : 0;
  builder.add_input(op, input.tensor, std::move(patch));
  builder.define({op.outputs[0], View::dense(node.type.shape)});
  emit_core(builder, node, std::move(op), Core::Reduce, pool.op, "pool");
}

void lower_reduce(OpBuilder& builder, const Node& node, const primitive::Reduce& reduce,
                  const ComputeLibrary& library) {
  if (lower_as_rows(builder, node, reduce, library)) return;
  const Stored input = builder.stored(node.inputs[0]);
  const Shape order = memory_order(input.view);
  Shape kept;
  Shape folded;
  for (int64_t axis : order) (std::ranges::binary_search(reduce.axes, axis) ? folded : kept).push_back(axis);
  Op op = builder.new_op(permuted(input.view.shape, kept), permuted(input.view.shape, folded));
  AxisList axes(order.size());
  for (int at = 0; at < rank_of(kept); ++at) axes[kept[at]] = at;
  for (int at = 0; at < rank_of(folded); ++at) axes[folded[at]] = op.kernel()->parallel_axes + at;
  add_input(builder, op, input, axes);
  builder.define({op.outputs[0], stored_in_order(node.type.shape, order)});
  emit_core(builder, node, std::move(op), Core::Reduce, reduce.op, "reduce");
}

void lower_node(OpBuilder& builder, const Graph& graph, const Node& node, const primitive::PagedAttention& attention) {
  using enum tilecast::attention::PagedAxis;
  using Paged = primitive::PagedAttention;
  std::vector<AxisList> axes = {{kSequences, kQueries, kHeads, kGroup, kKeyWidth},
                                {kSequences, kKeys, kHeads, kKeyWidth},
                                {kSequences, kKeys, kHeads, kValueWidth},
                                {kSequences, kQueries, kKeys},
                                {kNoAxis, kHeads, kKeyWidth},
                                {kNoAxis, kHeads, kValueWidth},
                                {kSequences, kNoAxis},
                                {kSequences}};
  if (Paged::has_pool_bias(node.inputs.size())) axes.push_back({kSequences, kQueries, kNoAxis});
  axes.resize(node.inputs.size(), {kNoAxis, kHeads});

  const Shape& queries = graph[node.inputs[Paged::Queries]].type.shape;
  Op op = builder.new_op(node.type.shape, {queries[kQueries], queries.back()});
  Kernel& kernel = *op.kernel();
  kernel.extents[kValueWidth] -= kCarriedStatistics;
  kernel.core = Core::Attention;
  kernel.core_inputs = Paged::KeyPool;
  kernel.scale = attention.scale;
  kernel.soft_cap = attention.soft_cap;
  kernel.paging = Paging{.block_rows = attention.block_rows, .by_blocks = attention.by_blocks};
  kernel.suspends = true;
  kernel.output = partial_access(kernel, node.type.shape);
  builder.graph().tensors[index_of(op.outputs[0])].format = kernel.output.format;
  for (size_t at = 0; at < node.inputs.size(); ++at) {
    Stored input = builder.stored(node.inputs[at]);
    // The Command Processor walks a table entry by entry.
    if (at == Paged::Tables && input.view.shape[1] > 1 && input.view.strides[1] != 1)
      input = builder.copy(node.inputs[at]);
    add_input(builder, op, input, axes[at]);
  }
  builder.define({op.outputs[0], View::dense(node.type.shape)});
  builder.emit(std::move(op), "attention");
}

void lower_node(OpBuilder& builder, const Graph& graph, const Node& node, const primitive::Attention& attention) {
  const int rank = rank_of(node.type.shape);
  // The result's heads lie as the query's do, so that merging them is a view.
  Shape order = memory_order(builder.view_of(node.inputs[0]));
  order.erase(std::ranges::find(order, rank - 1));
  order.push_back(rank - 1);
  const Shape place = inverse_order(order);
  const AxisList batch(place.begin(), place.end() - 2);
  const auto queries = static_cast<int>(place[rank - 2]);
  const int keys = rank;
  const int key_width = rank + 1;

  const Shape& key_shape = graph[node.inputs[1]].type.shape;
  Op op = builder.new_op(permuted(node.type.shape, order), {key_shape[rank - 2], key_shape[rank - 1]});
  const std::vector<AxisList> axes = {{queries, key_width}, {keys, key_width}, {keys, rank - 1}, {queries, keys}};
  for (size_t at = 0; at < node.inputs.size(); ++at) {
    add_input(builder, op, builder.stored(node.inputs[at]), batch + axes[at]);
  }
  Kernel& kernel = *op.kernel();
  kernel.core = Core::Attention;
  kernel.core_inputs = kernel.inputs.size();
  kernel.scale = attention.scale;
  builder.define({op.outputs[0], stored_in_order(node.type.shape, order)});
  builder.emit(std::move(op), "attention");
}

void lower_node(OpBuilder& builder, const Graph&, const Node& node, const primitive::Gather& gather) {
  const auto axis = static_cast<size_t>(gather.axis);
  Stored table = builder.stored(node.inputs[0]);
  if (table.view.strides[axis] < 0) table = builder.copy(node.inputs[0]);
  Stored indices = builder.stored(node.inputs[1]);
  const Shape count = {element_count(indices.view.shape)};
  if (!indices.view.reshaped(count)) indices = builder.copy(node.inputs[1]);
  indices.view = indices.view.reshaped(count).value();

  const Shape order = memory_order(table.view);
  Shape shape = table.view.shape;
  shape[axis] = count[0];
  const Shape place = inverse_order(order);
  Op op = builder.new_op(permuted(shape, order));
  Kernel& kernel = *op.kernel();
  kernel.core = Core::Gather;
  kernel.core_inputs = 2;
  // A transfer cannot convert.
  kernel.output.format = builder.graph()[table.tensor].format;
  builder.graph().tensors[index_of(op.outputs[0])].format = kernel.output.format;

  Access rows{.format = kernel.output.format,
              .offset = table.view.offset,
              .dims = {{.size = table.view.shape[axis], .stride = table.view.strides[axis]}}};
  for (int64_t other : order) {
    if (other != gather.axis) add_dim(rows, shape[other], table.view.strides[other], static_cast<int>(place[other]));
  }
  builder.add_input(op, table.tensor, std::move(rows));
  Access picks{.format = builder.graph()[indices.tensor].format,
               .offset = indices.view.offset,
               .dims = {{.size = count[0], .stride = indices.view.strides[0], .axis = static_cast<int>(place[axis])}}};
  builder.add_input(op, indices.tensor, std::move(picks));
  builder.define({op.outputs[0], stored_in_order(shape, order).reshaped(node.type.shape).value()});
  builder.emit(std::move(op), "gather");
}

}  // namespace tilecast
