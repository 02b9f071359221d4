#include "compiler/flow/shrink.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/bounded.h"
#include "graph/elements.h"
#include "graph/queries.h"
#include "graph/size_table.h"

namespace tilecast {
namespace {

Value fitted(Value x, const Shape& shape) {
  Shape common = x.shape();
  std::ranges::transform(common, shape, common.begin(), std::ranges::min);
  x = x.with(x.builder().slice(x, Shape(shape.size(), 0), Shape(shape.size(), 1), common));
  for (int64_t axis = 0; axis < x.rank(); ++axis) x = with_extent(x, axis, shape[axis]);
  return x;
}

// Within each run of axes that hold the same elements on both sides, only the outermost can shrink.
void fit_reshape(const Shape& wanted, Shape& from, Shape& to) {
  for (size_t in = 0, out = 0;;) {
    while (in < from.size() && from[in] == 1) ++in;
    while (out < to.size() && to[out] == 1) ++out;
    if (in == from.size()) return;
    const size_t first_in = in;
    const size_t first_out = out;
    int64_t read = from[in++];
    for (int64_t written = to[out++]; read != written;) read < written ? read *= from[in++] : written *= to[out++];
    const int64_t row_in = read / from[first_in];
    const int64_t row_out = read / to[first_out];
    const int64_t elements = round_up(wanted[first_out] * row_out, std::lcm(row_in, row_out));
    from[first_in] = elements / row_in;
    to[first_out] = elements / row_out;
  }
}

void fit_slice(const primitive::Slice& slice, const Shape& result, Shape& input) {
  for (size_t axis = 0; axis < input.size(); ++axis) {
    input[axis] = slice.starts[axis] + std::max<int64_t>((result[axis] - 1) * slice.steps[axis], 0) + 1;
  }
}

void fit_pad(const primitive::Pad& pad, Shape& result, Shape& input) {
  for (size_t axis = 0; axis < input.size(); ++axis) {
    result[axis] = std::max(result[axis], pad.before[axis] + 1);
    input[axis] = std::min(input[axis], result[axis] - pad.before[axis]);
  }
}

void fit_concat(int64_t axis, const Shape& result, std::vector<Shape>& inputs) {
  int64_t left = result[axis];
  for (Shape& input : inputs) {
    const int64_t taken = std::min(input[axis], left);
    (input = result)[axis] = taken;
    left -= taken;
  }
}

}  // namespace

std::vector<bool> find_cheap(const Graph& graph) {
  using namespace primitive;
  std::vector<bool> cheap(graph.nodes.size());
  std::vector<bool> light(graph.nodes.size());  // made from constants and sizes alone
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    const bool is_small = element_count(node.type.shape) <= SizeTable::kMaxElements;
    const bool reads_light = std::ranges::all_of(node.inputs, [&](ValueId input) { return light[index_of(input)]; });
    cheap[at] =
        is_any_of<Literal, Unpack>(node) || is_view(node) || (is_any_of<Elementwise>(node) && reads_light && !is_small);
    light[at] = (cheap[at] && reads_light) || (is_small && !cheap[at]);
  }
  return cheap;
}

bool can_shrink(const Node& node) {
  using namespace primitive;
  const auto* call = as<primitive::HostOp>(node);
  return call != nullptr
             ? call->name == "roi_align"
             : is_view(node) ||
                   is_any_of<Literal, Elementwise, Concat, Pad, Gather, Scatter, Reduce, MatMul, Conv, Pool, Attention>(
                       node);
}

Shrinker::Shrinker(const Graph& graph, const std::vector<bool>& cheap, const std::vector<bool>& members, ValueId size,
                   int64_t most)
    : graph_(graph), cheap_(cheap), members_(members), wanted_(graph.nodes.size()) {
  for (const Graph::LivePart& part : graph.live_parts) {
    if (part.size != size) continue;
    limits_[part.value][part.axis] = std::max<int64_t>(std::llround(part.slope * real(most) + part.offset), 1);
  }
  for (const ValueId result : results_of(graph)) wanted_[index_of(result)] = graph[result].type.shape;
  for (size_t at = graph.nodes.size(); at-- > 0;) {
    std::optional<Shape>& own = wanted_[at];
    if (!own) continue;
    const Node& node = graph.nodes[at];
    own = live(static_cast<ValueId>(at), *own);
    const Parts parts = parts_for(node, *own);
    for (size_t which = 0; which < node.inputs.size(); ++which) {
      const Shape& shape = members[at] || cheap[at] ? parts.inputs[which] : graph[node.inputs[which]].type.shape;
      std::optional<Shape>& wanted = wanted_[index_of(node.inputs[which])];
      if (element_count(shape) == 0 && element_count(graph[node.inputs[which]].type.shape) > 0) continue;
      if (!wanted) wanted = shape;
      std::ranges::transform(*wanted, shape, wanted->begin(), std::ranges::max);
    }
  }
}

Shape Shrinker::live(ValueId value, Shape wanted) const {
  const auto found = limits_.find(value);
  if (found == limits_.end()) return wanted;
  for (const auto& [axis, limit] : found->second) wanted[axis] = std::min(wanted[axis], limit);
  return wanted;
}

double Shrinker::share(ValueId value) const {
  using namespace primitive;
  const Node& node = graph_[value];
  const std::optional<Shape>& wanted = wanted_[index_of(value)];
  if (!wanted) return 0;
  const auto share_of = [](const Shape& part, const Shape& whole) {
    return real(element_count(part)) / real(std::max<int64_t>(element_count(whole), 1));
  };
  const Parts parts = parts_for(node, *wanted);
  const double own = share_of(parts.result, node.type.shape);
  if (is_any_of<MatMul>(node))
    return own * real(parts.inputs[0].back()) / real(graph_[node.inputs[0]].type.shape.back());
  const size_t reduced = is_any_of<Attention>(node) ? 1 : 0;
  if (!is_any_of<Reduce, Conv, Pool, Attention>(node)) return own;
  return std::min(own, share_of(parts.inputs[reduced], graph_[node.inputs[reduced]].type.shape));
}

Shrinker::Parts Shrinker::parts_for(const Node& node, const Shape& wanted) const {
  using namespace primitive;
  Parts parts{can_shrink(node) && !is_any_of<Reshape>(node) ? wanted : node.type.shape};
  for (const ValueId input : node.inputs) parts.inputs.push_back(graph_[input].type.shape);
  if (node.inputs.empty() || !can_shrink(node)) return parts;
  Shape& result = parts.result;
  Shape& first = parts.inputs[0];
  if (is_any_of<Elementwise>(node)) {
    std::ranges::fill(parts.inputs, result);
  } else if (is_any_of<Reshape>(node)) {
    fit_reshape(wanted, first, result);
  } else if (const auto* transpose = as<Transpose>(node)) {
    first = permuted(result, inverse_order(transpose->order));
  } else if (is_any_of<Broadcast>(node)) {
    std::transform(first.rbegin(), first.rend(), result.rbegin(), first.rbegin(), std::ranges::min);
  } else if (const auto* slice = as<Slice>(node)) {
    fit_slice(*slice, result, first);
  } else if (const auto* pad = as<Pad>(node)) {
    fit_pad(*pad, result, first);
  } else if (const auto* concat = as<Concat>(node)) {
    fit_concat(concat->axis, result, parts.inputs);
  } else if (const auto* reduce = as<Reduce>(node)) {
    const Shape lives = live(node.inputs[0], std::exchange(first, result));
    for (const int64_t axis : reduce->axes) first[axis] = lives[axis];
  } else if (const auto* gather = as<Gather>(node)) {
    fit_gather(node, gather->axis, parts);
  } else if (const auto* scatter = as<Scatter>(node)) {
    result[scatter->axis] = first[scatter->axis];
    parts.inputs[2] = first = result;
    parts.inputs[2][scatter->axis] = parts.inputs[1][0];
  } else if (const auto* conv = as<Conv>(node)) {
    fit_window(node, conv->window, parts.inputs[1], parts);
  } else if (const auto* pool = as<Pool>(node)) {
    fit_window(node, pool->window, pool->kernel, parts);
  } else if (is_any_of<primitive::HostOp>(node)) {
    (result = node.type.shape)[0] = parts.inputs[1][0] = parts.inputs[2][0] = wanted[0];
  } else {
    fit_product(node, parts);
  }
  return parts;
}

void Shrinker::fit_window(const Node& node, const SlidingWindow& window, const Shape& kernel, Parts& parts) const {
  Shape& image = parts.inputs[0];
  const Shape lives = live(node.inputs[0], image);
  image[0] = parts.result[0];
  parts.result.back() = node.type.shape.back();
  for (size_t axis = 0; axis < window.strides.size(); ++axis) {
    const int64_t end =
        (parts.result[axis + 1] - 1) * window.strides[axis] + (kernel[axis] - 1) * window.dilations[axis] + 1;
    image[axis + 1] = std::clamp<int64_t>(end - window.pads_before[axis], 1, lives[axis + 1]);
  }
}

// A matmul, or attention.
void Shrinker::fit_product(const Node& node, Parts& parts) const {
  const size_t rows = parts.result.size() - 2;
  const size_t columns = rows + 1;
  const int64_t depth = live(node.inputs[1], parts.inputs[1])[rows];
  const bool is_packed = is_any_of<primitive::Unpack>(graph_[node.inputs[1]]);
  if (is_packed) parts.result[columns] = node.type.shape[columns];
  for (Shape& input : parts.inputs) std::copy_n(parts.result.begin(), rows, input.begin());
  parts.inputs[0][rows] = parts.result[rows];
  if (is_any_of<primitive::MatMul>(node)) {
    parts.inputs[0][columns] = parts.inputs[1][rows] = std::min(depth, live(node.inputs[0], parts.inputs[0])[columns]);
    parts.inputs[1][columns] = parts.result[columns];
    return;
  }
  parts.inputs[1][rows] = parts.inputs[2][rows] = depth;
  parts.inputs[2][columns] = parts.result[columns];
  if (parts.inputs.size() == 3) return;
  parts.inputs[3][rows] = parts.result[rows];
  parts.inputs[3][columns] = depth;
}

void Shrinker::fit_gather(const Node& node, int64_t axis, Parts& parts) const {
  Shape& table = parts.inputs[0];
  Shape& indices = parts.inputs[1];
  const int64_t extent = table[axis];
  int64_t rows = live(node.inputs[0], table)[axis];
  std::copy_n(parts.result.begin() + axis, indices.size(), indices.begin());
  // Indices that a call computes lie in the live part, but constant ones need not.
  if (const Constant* known = constant_of(graph_[node.inputs[1]])) {
    const auto picked = has_data(*known) ? read_integers(leading_part(*known, indices)) : std::vector<int64_t>{-1};
    const auto [least, most] = std::ranges::minmax(picked);
    rows = least < 0 ? extent : most + 1;
  }
  table = parts.result;
  table.insert(table.erase(table.begin() + axis, table.begin() + axis + std::ssize(indices)), rows);
}

Value Shrinker::read(ValueId value, const Shape& shape) {
  const size_t at = index_of(value);
  if (element_count(shape) == 0) return {*builder_, builder_->constant({graph_[value].type.format, shape}, {})};
  if (!members_[at] && !cheap_[at]) return fitted(outside_(value), shape);
  return fitted(remake(value, members_[at] ? wanted_[at].value() : live(value, shape)), shape);
}

Value Shrinker::remake(ValueId value, const Shape& wanted) {
  if (const auto found = made_.find({value, wanted}); found != made_.end()) return {*builder_, found->second};
  const Node& node = graph_[value];
  const Parts parts = parts_for(node, is_any_of<primitive::Literal>(node) ? node.type.shape : wanted);
  const LayerList layers = builder_->layers();
  if (!node.layers.empty()) builder_->set_layer(graph_.layer_names[node.layers.front()]);
  ValueList inputs;
  for (size_t at = 0; at < node.inputs.size(); ++at) inputs.push_back(read(node.inputs[at], parts.inputs[at]));
  const ValueId made = builder_->add(node.primitive, inputs, {node.type.format, parts.result});
  builder_->set_layers(layers);
  return {*builder_, made_[{value, wanted}] = made};
}

std::vector<Value> Shrinker::make(GraphBuilder& builder, const std::function<Value(ValueId)>& outside,
                                  const ValueList& results) {
  builder_ = &builder;
  outside_ = outside;
  made_.clear();
  for (size_t at = 0; at < graph_.nodes.size(); ++at) {
    if (const std::optional<Shape>& wanted = wanted_[at]; members_[at] && wanted)
      remake(static_cast<ValueId>(at), *wanted);
  }
  std::vector<Value> wholes;
  for (const ValueId result : results) {
    const TensorType& type = graph_[result].type;
    wholes.push_back(wanted_[index_of(result)] ? read(result, type.shape) : Value(builder, builder.full(type, 0)));
  }
  return wholes;
}

}  // namespace tilecast
