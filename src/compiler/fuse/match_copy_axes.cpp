#include "compiler/fuse/match_copy_axes.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "compiler/ir/box_copy.h"

namespace tilecast {
namespace {

using Moves = std::vector<Exchange::Move>;

// Each copy takes instructions, should the engines do it after all.
constexpr size_t kMostCopies = 16;

Shape with_two_axes(Shape shape, size_t axis, int64_t outer, int64_t inner) {
  shape[axis] = inner;
  shape.insert(shape.begin() + static_cast<int64_t>(axis), outer);
  return shape;
}

// The same moves, where one axis has become two. They are cut wherever either end passes to the next outer index.
Moves split_axis(const Moves& moves, size_t axis, int64_t inner) {
  Moves parts;
  for (const auto& [source, destination] : moves) {
    const int64_t begin = source.begin[axis];
    const int64_t end = begin + source.extents[axis];
    const int64_t shift = destination[axis] - begin;
    int64_t low = 0;
    for (const int64_t high : std::set{begin % inner, end % inner, inner - (shift % inner + inner) % inner, inner}) {
      const int64_t first = ceil_div(std::max<int64_t>(begin - low, 0), inner);
      const int64_t count = ceil_div(std::max<int64_t>(end - low, 0), inner) - first;
      const int64_t to = first * inner + low + shift;
      if (high > low && count > 0) {
        parts.push_back(
            {{with_two_axes(source.begin, axis, first, low), with_two_axes(source.extents, axis, count, high - low)},
             with_two_axes(destination, axis, to / inner, to % inner)});
      }
      low = high;
    }
  }
  return parts;
}

// A copy's moves in the shape of its input. None unless that only splits axes of its output.
Moves moves_in_input_shape(const OpGraph& graph, const Op& copy) {
  Shape shape = graph[copy.outputs[0]].shape;
  const std::optional<Box> written = copied_box(graph, copy, 1);
  const std::optional<Box> read = written ? copied_box(graph, copy, 0, shape) : std::nullopt;
  if (!written || !read) return {};
  const Shape& wanted = graph[copy.inputs[0]].shape;
  Moves moves = {{*read, written->begin}};
  for (size_t axis = 0; axis < shape.size() && shape.size() < wanted.size(); ++axis) {
    if (shape[axis] == wanted[axis]) continue;
    if (shape[axis] % wanted[axis] != 0) return {};
    moves = split_axis(moves, axis, shape[axis] / wanted[axis]);
    shape = with_two_axes(shape, axis, wanted[axis], shape[axis] / wanted[axis]);
  }
  return shape == wanted ? moves : Moves{};
}

Op copy_of(Op op, const Exchange::Move& move, const Shape& shape) {
  Kernel& kernel = *op.kernel();
  const Access whole = access_of(kernel.output.format, View::dense(shape));
  kernel.extents = move.source.extents;
  kernel.parallel_axes = kernel.rank();
  kernel.inputs = {restricted(whole, move.source)};
  kernel.output = restricted(whole, {move.destination, move.source.extents});
  return op;
}

}  // namespace

OpGraph match_copy_axes(OpGraph graph) {
  std::vector<std::vector<size_t>> writers(graph.tensors.size());
  // Only the engines read by strides alone.
  std::vector<bool> is_read_by_shape(graph.tensors.size());
  for (const OpGraph::Port& output : graph.outputs) is_read_by_shape[index_of(output.tensor)] = true;
  for (size_t index = 0; index < graph.ops.size(); ++index) {
    const Op& op = graph.ops[index];
    for (const TensorId output : op.outputs) writers[index_of(output)].push_back(index);
    if (op.kernel() != nullptr && op.kernel()->runs_on_engines() && !op.kernel()->paging && !op.kernel()->routing)
      continue;
    for (const TensorId input : op.inputs) is_read_by_shape[index_of(input)] = true;
  }
  std::vector<Moves> moves(graph.ops.size());
  for (size_t tensor = 0; tensor < writers.size(); ++tensor) {
    const std::vector<size_t>& own = writers[tensor];
    if (own.size() < 2 || is_read_by_shape[tensor]) continue;
    size_t count = 0;
    const bool all_match = std::ranges::all_of(own, [&](size_t op) {
      moves[op] = moves_in_input_shape(graph, graph.ops[op]);
      count += moves[op].size();
      return !moves[op].empty() && graph.ops[op].inputs == graph.ops[own[0]].inputs;
    });
    if (all_match && count <= kMostCopies) {
      graph.tensors[tensor].shape = graph[graph.ops[own[0]].inputs[0]].shape;
    } else {
      for (const size_t op : own) moves[op].clear();
    }
  }
  std::vector<Op> ops = std::exchange(graph.ops, {});
  for (size_t index = 0; index < ops.size(); ++index) {
    for (const Exchange::Move& move : moves[index]) {
      graph.ops.push_back(copy_of(ops[index], move, graph[ops[index].outputs[0]].shape));
    }
    if (moves[index].empty()) graph.ops.push_back(std::move(ops[index]));
  }
  return graph;
}

}  // namespace tilecast
