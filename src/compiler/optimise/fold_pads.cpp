#include <array>

#include "compiler/optimise/passes.h"
#include "graph/rewriter.h"
#include "graph/rules.h"

namespace tilecast {
namespace {

std::optional<Value> fold_pad(Rewriter& rewriter, ValueId value) {
  const Graph& graph = rewriter.old();
  const Node& node = graph[value];
  if (as<primitive::Conv>(node) == nullptr) return std::nullopt;
  const Node& image = graph[node.inputs[0]];
  const auto* transpose = as<primitive::Transpose>(image);
  const ValueId padded = transpose != nullptr ? image.inputs[0] : node.inputs[0];
  const auto* pad = as<primitive::Pad>(graph[padded]);
  if (pad == nullptr || pad->fill != 0) return std::nullopt;

  const Shape order = transpose != nullptr ? transpose->order : axis_range(0, std::ssize(pad->before));
  const ValueId source = graph[padded].inputs[0];
  const Shape unpadded = permuted(graph[source].type.shape, order);
  if (unpadded.front() != image.type.shape.front() || unpadded.back() != image.type.shape.back()) return std::nullopt;
  // The far ends need nothing: the result's shape already says how far the window slides.
  primitive::Conv conv = std::get<primitive::Conv>(node.primitive);
  for (size_t axis = 0; axis < conv.window.pads_before.size(); ++axis) {
    conv.window.pads_before[axis] += pad->before[order[axis + 1]];
    if (conv.window.pads_before[axis] > kMaxWindowStep) return std::nullopt;
  }
  const Value x = rewriter[source].transpose(order);
  rewriter.stand_for(std::array{padded, value});
  return x.with(rewriter.builder().add(conv, {x, rewriter[node.inputs[1]]}, node.type));
}

}  // namespace

std::optional<Graph> fold_pads(const Graph& graph) { return Rewriter::run_if_needed(graph, fold_pad); }

}  // namespace tilecast
