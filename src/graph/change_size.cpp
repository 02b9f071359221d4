#include "graph/change_size.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "graph/builder.h"
#include "graph/elements.h"
#include "graph/host_ops.h"
#include "graph/queries.h"

namespace tilecast {
namespace {

// A factor of an axis that changes. A reshape may merge it with others, of which those before it multiply to `outer`.
struct Mark {
  size_t axis = 0;
  int64_t outer = 1;
  int64_t from = 1;
  int64_t to = 1;
};
using Marks = std::vector<Mark>;

void follow(bool can) {
  if (!can) fail(ErrorKind::Model, "an op cannot follow the change of size");
}

bool has_axis(const Marks& marks, size_t axis) { return std::ranges::count(marks, axis, &Mark::axis) > 0; }

Shape changed(Shape shape, const Marks& marks) {
  for (const Mark& mark : marks) {
    follow(shape[mark.axis] % mark.from == 0);
    shape[mark.axis] = shape[mark.axis] / mark.from * mark.to;
  }
  return shape;
}

// Takes the marks of an axis that has none yet.
void take_axis(const Marks& from, size_t axis, size_t new_axis, Marks& to) {
  if (has_axis(to, new_axis)) return;
  for (const Mark& mark : from) {
    if (mark.axis == axis) to.push_back({new_axis, mark.outer, mark.from, mark.to});
  }
}

void take_axes(const Marks& from, size_t axes, Marks& to) {
  for (size_t axis = 0; axis < axes; ++axis) take_axis(from, axis, axis, to);
}

Marks differences(const Shape& old, const Shape& shape) {
  follow(old.size() == shape.size());
  Marks marks;
  for (size_t axis = 0; axis < old.size(); ++axis) {
    if (old[axis] != shape[axis]) marks.push_back({axis, 1, old[axis], shape[axis]});
  }
  return marks;
}

// It goes to the first axis that holds all of it. If it is split, as a width is into heads, the innermost part changes.
Mark reshaped(const Mark& mark, const Shape& from, const Shape& to) {
  const int64_t start = element_count(std::span(from).first(mark.axis)) * mark.outer;
  const int64_t end = start * mark.from;
  std::optional<Mark> part;
  std::optional<Mark> whole;
  int64_t before = 1;
  for (size_t axis = 0; axis < to.size(); before *= to[axis++]) {
    const int64_t after = before * to[axis];
    if (before == start && after == end) return {axis, 1, mark.from, mark.to};
    // A factor of 1 between two axes joins the later one, as a batch joins the heads, unless that holds the features.
    const bool is_open = !whole || axis + 1 < to.size();
    if (is_open && start % before == 0 && after % end == 0) whole = Mark{axis, start / before, mark.from, mark.to};
    if (before >= start && after <= end && to[axis] > 1 && to[axis] * mark.to % mark.from == 0) {
      part = Mark{axis, 1, to[axis], to[axis] * mark.to / mark.from};
    }
  }
  follow(whole || part);
  return whole ? *whole : part.value();
}

Constant resized(const Constant& constant, const Shape& shape) {
  Shape kept = uniform_value(constant) ? Shape(shape.size(), 1) : compact_shape(constant);
  bool grows = false;
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    if (kept[axis] == 1) continue;
    grows |= shape[axis] > kept[axis];
    kept[axis] = shape[axis];
  }
  return with_view(grows ? dense_constant(constant.source->format, kept, {}) : leading_part(constant, kept),
                   [&](const View& view) { return view.broadcast(shape); });
}

// Marks go forward from node to node. Each node then fits its constants and broadcasts to its own new shape.
class Changer {
 public:
  Changer(const Graph& graph, const SizeChange& change)
      : old_(graph),
        change_(change),
        builder_(graph.layer_names),
        values_(graph.nodes.size()),
        marks_(graph.nodes.size()) {}

  Graph run() {
    for (const Graph::Port& port : old_.inputs) add_input(port);
    for (size_t at = 0; at < old_.nodes.size(); ++at) {
      node_ = &old_.nodes[at];
      if (is_any_of<primitive::Input>(*node_)) continue;
      builder_.set_layers(node_->layers);
      operands_.clear();
      for (const ValueId input : node_->inputs) operands_.push_back(values_[index_of(input)]);
      primitive_ = node_->primitive;
      marks_[at] = std::visit([this](const auto& each) { return marks_of(each); }, node_->primitive);
      follow(!change_.batch_axis || marks_[at].size() <= 1);
      values_[at] = builder_.add(primitive_, operands_, {node_->type.format, changed(node_->type.shape, marks_[at])});
    }
    follow(!std::ranges::all_of(marks_, &Marks::empty));
    for (const Graph::Port& port : old_.outputs) builder_.output(port.name, values_[index_of(port.value)]);
    Graph result = builder_.finish();
    result.counts = old_.counts;
    return result;
  }

 private:
  const Marks& marks(size_t operand) const { return marks_[index_of(node_->inputs[operand])]; }
  const Shape& old_shape(size_t operand) const { return old_[node_->inputs[operand]].type.shape; }
  size_t rank() const { return node_->type.shape.size(); }
  bool is_batch() const { return change_.batch_axis.has_value(); }
  Mark seed(size_t axis) const { return {axis, 1, change_.from, change_.to}; }

  void add_input(const Graph::Port& port) {
    const TensorType& type = old_[port.value].type;
    Marks& own = marks_[index_of(port.value)];
    for (size_t axis = 0; axis < type.shape.size(); ++axis) {
      const bool is_chosen = !is_batch() || change_.batch_axis == static_cast<int64_t>(axis);
      if (is_chosen && type.shape[axis] == change_.from) own.push_back(seed(axis));
    }
    values_[index_of(port.value)] = builder_.input(port.name, {type.format, changed(type.shape, own)});
  }

  // Another kind of operand stays as it is, for the builder to refuse.
  void fit(size_t operand, const Marks& wanted) {
    const Shape shape = changed(old_shape(operand), wanted);
    ValueId& value = operands_[operand];
    if (builder_.shape(value) == shape) return;
    const Node node = builder_.node(value);
    if (const Constant* constant = constant_of(node)) {
      const auto [known, is_new] = literals_.try_emplace({value, shape});
      if (is_new) known->second = builder_.literal(resized(*constant, shape), node.type.format);
      value = known->second;
    } else if (is_any_of<primitive::Broadcast>(node)) {
      value = builder_.broadcast(node.inputs[0], shape);
    }
  }

  // Of the leading axes, which all operands share.
  Marks shared_marks(size_t axes) const {
    Marks result;
    for (size_t operand = 0; operand < operands_.size(); ++operand) take_axes(marks(operand), axes, result);
    return result;
  }

  // The columns of weights follow the change, as do those of a table of embeddings.
  void widen(size_t weights, size_t axis, Marks& result) const {
    const bool is_seed = !is_batch() && constant_of(old_[node_->inputs[weights]]) != nullptr;
    if (is_seed && old_shape(weights).back() == change_.from && !has_axis(result, axis)) result.push_back(seed(axis));
  }

  void keep_samples_apart(size_t operand, size_t axis) const { follow(!is_batch() || !has_axis(marks(operand), axis)); }

  // Whatever has no rule of its own must meet no change.
  Marks marks_of(const auto& /*other*/) {
    for (size_t operand = 0; operand < operands_.size(); ++operand) follow(marks(operand).empty());
    return {};
  }

  Marks marks_of(const primitive::Elementwise& /*op*/) {
    const Marks result = shared_marks(rank());
    for (size_t operand = 0; operand < operands_.size(); ++operand) fit(operand, result);
    return result;
  }

  Marks marks_of(const primitive::Reshape& /*op*/) {
    Marks result;
    follow(marks(0).empty() || element_count(old_shape(0)) > 0);
    for (const Mark& mark : marks(0)) result.push_back(reshaped(mark, old_shape(0), node_->type.shape));
    return result;
  }

  Marks marks_of(const primitive::Transpose& op) {
    Marks result;
    for (size_t axis = 0; axis < rank(); ++axis) take_axis(marks(0), op.order[axis], axis, result);
    return result;
  }

  // Whether an axis is steps of time, say, each of which holds the whole batch.
  bool ends_in_batch(size_t operand, size_t axis) const {
    return is_batch() && has_axis(marks(operand), axis) &&
           marks(operand).front().outer * change_.from == old_shape(operand)[axis];
  }

  Mark batch_within(size_t axis) const {
    follow(node_->type.shape[axis] % change_.from == 0);
    return {axis, node_->type.shape[axis] / change_.from, change_.from, change_.to};
  }

  Marks marks_of(const primitive::Slice& op) {
    Marks result;
    for (size_t axis = 0; axis < rank(); ++axis) {
      if (node_->type.shape[axis] == old_shape(0)[axis]) {
        take_axis(marks(0), axis, axis, result);
      } else if (ends_in_batch(0, axis) && op.steps[axis] == 1 && op.starts[axis] % change_.from == 0) {
        std::get<primitive::Slice>(primitive_).starts[axis] = op.starts[axis] / change_.from * change_.to;
        result.push_back(batch_within(axis));
      } else {
        keep_samples_apart(0, axis);
      }
    }
    return result;
  }

  Marks marks_of(const primitive::Broadcast& /*op*/) {
    Marks result = marks(0);
    for (Mark& mark : result) mark.axis += rank() - old_shape(0).size();
    // A mask is repeated for each token of the sequence.
    for (size_t axis = 0; axis < rank() && !is_batch(); ++axis) {
      const size_t back = rank() - axis;
      const bool grows = back > old_shape(0).size() || old_shape(0)[old_shape(0).size() - back] == 1;
      if (grows && node_->type.shape[axis] == change_.from && !has_axis(result, axis)) result.push_back(seed(axis));
    }
    return result;
  }

  Marks marks_of(const primitive::Concat& op) {
    Marks result = shared_marks(rank());
    std::erase_if(result, [&](const Mark& mark) { return std::cmp_equal(mark.axis, op.axis); });
    int64_t total = 0;
    for (size_t operand = 0; operand < operands_.size(); ++operand) {
      follow(!is_batch() || !has_axis(marks(operand), op.axis) || ends_in_batch(operand, op.axis));
      Marks wanted = result;
      take_axis(marks(operand), op.axis, op.axis, wanted);
      fit(operand, wanted);
      total += builder_.shape(operands_[operand])[op.axis];
    }
    const int64_t before = node_->type.shape[op.axis];
    const auto axis = static_cast<size_t>(op.axis);
    if (total != before) result.push_back(is_batch() ? batch_within(axis) : Mark{axis, 1, before, total});
    return result;
  }

  Marks marks_of(const primitive::Pad& /*op*/) {
    for (const Mark& mark : marks(0)) follow(node_->type.shape[mark.axis] == old_shape(0)[mark.axis]);
    return marks(0);
  }

  Marks marks_of(const primitive::Gather& op) {
    const auto gathered = static_cast<size_t>(op.axis);
    const size_t indices = old_shape(1).size();
    keep_samples_apart(0, gathered);
    Marks table = marks(0);
    if (gathered + 1 < old_shape(0).size()) widen(0, old_shape(0).size() - 1, table);
    fit(0, table);
    Marks result;
    for (size_t axis = 0; axis < indices; ++axis) take_axis(marks(1), axis, gathered + axis, result);
    for (size_t axis = 0; axis < old_shape(0).size(); ++axis) {
      if (axis != gathered) take_axis(table, axis, axis < gathered ? axis : axis + indices - 1, result);
    }
    return result;
  }

  Marks marks_of(const primitive::Reduce& op) {
    Marks result = marks(0);
    for (const int64_t axis : op.axes) {
      keep_samples_apart(0, axis);
      std::erase_if(result, [&](const Mark& mark) { return std::cmp_equal(mark.axis, axis); });
    }
    return result;
  }

  Marks marks_of(const primitive::MatMul& /*op*/) {
    const size_t rows = rank() - 2;
    const size_t columns = rank() - 1;
    keep_samples_apart(0, columns);
    keep_samples_apart(1, rows);
    Marks result = shared_marks(rows);
    Marks left = result;
    Marks right = result;
    take_axis(marks(0), rows, rows, result);
    take_axis(marks(1), columns, columns, result);
    widen(1, columns, result);
    take_axis(result, rows, rows, left);
    take_axis(marks(0), columns, columns, left);
    take_axis(marks(1), rows, columns, left);
    take_axis(left, columns, rows, right);
    take_axis(result, columns, columns, right);
    fit(0, left);
    fit(1, right);
    return result;
  }

  // A window's reach past the end is not recorded, so the spatial axes must stay.
  void keep_spatial_axes() const {
    for (const Mark& mark : marks(0)) follow(mark.axis == 0 || mark.axis + 1 == rank());
  }

  Marks marks_of(const primitive::Conv& op) {
    const size_t channels = rank() - 1;
    keep_spatial_axes();
    keep_samples_apart(0, channels);
    Marks weights;
    if (op.groups == 1) {
      take_axis(marks(0), channels, channels - 1, weights);
      widen(1, channels, weights);
    } else if (has_axis(marks(0), channels)) {
      follow(op.groups == old_shape(0).back());
      take_axis(marks(0), channels, channels, weights);
      std::get<primitive::Conv>(primitive_).groups = builder_.shape(operands_[0]).back();
    }
    fit(1, weights);
    Marks result;
    take_axis(marks(0), 0, 0, result);
    take_axis(weights, channels, channels, result);
    return result;
  }

  Marks marks_of(const primitive::Pool& /*op*/) {
    keep_spatial_axes();
    return marks(0);
  }

  Marks marks_of(const primitive::Attention& /*op*/) {
    const size_t rows = rank() - 2;
    const size_t columns = rank() - 1;
    keep_samples_apart(1, rows);
    Marks result = shared_marks(rows);
    for (size_t operand = 0; operand < 3; ++operand) {
      Marks wanted = result;
      take_axes(marks(operand), rank(), wanted);
      fit(operand, wanted);
    }
    take_axis(marks(0), rows, rows, result);
    Marks bias = result;
    take_axis(marks(1), rows, columns, bias);
    if (operands_.size() > 3) fit(3, bias);
    take_axis(marks(2), columns, columns, result);
    return result;
  }

  Marks marks_of(const primitive::HostOp& op) {
    return differences(node_->type.shape, signature_of(builder_.graph(), op, operands_).results.at(op.result).shape);
  }

  const Graph& old_;
  SizeChange change_;
  GraphBuilder builder_;
  ValueList values_;  // for each old node, as is the next
  std::vector<Marks> marks_;
  std::map<std::pair<ValueId, Shape>, ValueId> literals_;
  const Node* node_ = nullptr;
  Primitive primitive_;  // the node's in the new graph, as is the next
  ValueList operands_;
};

}  // namespace

std::optional<Graph> change_size(const Graph& graph, const SizeChange& change) {
  if (change.from < 1 || change.to < 1 || !graph.sizes.empty()) return std::nullopt;
  try {
    return Changer(graph, change).run();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Model && error.kind() != ErrorKind::Unsupported) throw;
    return std::nullopt;
  }
}

}  // namespace tilecast
