#include <algorithm>

#include "compiler/optimise/passes.h"
#include "graph/rewriter.h"

namespace tilecast {
namespace {

constexpr size_t kMaxJoinedViews = 4;

bool reorders(const Node& node) {
  return as<primitive::Reshape>(node) != nullptr || as<primitive::Transpose>(node) != nullptr;
}

// How the last of these nodes reads the first one's operand. They are listed last first.
std::optional<View> view_through(const Shape& source, std::span<const Node> nodes) {
  std::optional<View> view = View::dense(source);
  for (size_t at = nodes.size(); at-- > 0 && view;) {
    const auto* transpose = as<primitive::Transpose>(nodes[at]);
    view = transpose != nullptr ? view->transposed(transpose->order) : view->reshaped(nodes[at].type.shape);
  }
  return view;
}

bool is_dense(const View& view) {
  const Shape strides = dense_strides(view.shape);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != strides[axis]) return false;
  }
  return true;
}

// The order that transposes a dense tensor into this view, if there is one.
std::optional<Shape> transposition(const Shape& source, const View& view) {
  if (source.size() != view.shape.size()) return std::nullopt;
  const Shape strides = dense_strides(source);
  Shape unused = axis_range(0, std::ssize(source));
  Shape order;
  for (size_t axis = 0; axis < source.size(); ++axis) {
    const auto from = std::ranges::find_if(unused, [&](int64_t other) {
      return source[other] == view.shape[axis] && (source[other] == 1 || strides[other] == view.strides[axis]);
    });
    if (from == unused.end()) return std::nullopt;
    order.push_back(*from);
    unused.erase(from);
  }
  return order;
}

// Replaces the longest run of reshapes and transposes that one of them can do.
std::optional<Value> join_reorderings(const Node& last, const Value& operand) {
  std::vector<Node> run{last};
  run[0].inputs = {operand};
  while (run.size() < kMaxJoinedViews && reorders(operand.builder().node(run.back().inputs[0]))) {
    run.push_back(operand.builder().node(run.back().inputs[0]));
  }
  for (; run.size() > 1; run.pop_back()) {
    const Value source = operand.with(run.back().inputs[0]);
    const std::optional<View> view = view_through(source.shape(), run);
    if (!view) continue;
    if (is_dense(*view)) return source.reshape(view->shape);
    if (const auto order = transposition(source.shape(), *view)) return source.transpose(*order);
  }
  return std::nullopt;
}

// Broadcasting last lets whatever reads the result see that it repeats.
std::optional<Value> broadcast_last(const Node& node, const Value& broadcast) {
  const Value source = unbroadcast(broadcast);
  if (const auto* transpose = as<primitive::Transpose>(node)) {
    return source.transpose(transpose->order).broadcast(node.type.shape);
  }
  if (as<primitive::Broadcast>(node) != nullptr) return source.broadcast(node.type.shape);
  const std::optional<View> view = View::dense(source.shape()).broadcast(broadcast.shape()).reshaped(node.type.shape);
  if (!view) return std::nullopt;
  return source.reshape(view->compact().shape).broadcast(node.type.shape);
}

std::optional<Value> simplify(Rewriter& rewriter, ValueId value) {
  const Node& node = rewriter.old()[value];
  if (!reorders(node) && as<primitive::Broadcast>(node) == nullptr) return std::nullopt;
  const ValueId operand = node.inputs[0];
  if (as<primitive::Broadcast>(rewriter.node_for(operand)) != nullptr) return broadcast_last(node, rewriter[operand]);
  if (!reorders(node) || !reorders(rewriter.node_for(operand))) return std::nullopt;
  return join_reorderings(node, rewriter[operand]);
}

}  // namespace

std::optional<Graph> simplify_views(const Graph& graph) { return Rewriter::run_if_needed(graph, simplify); }

}  // namespace tilecast
