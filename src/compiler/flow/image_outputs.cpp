#include "compiler/flow/image_outputs.h"

#include <cstddef>
#include <utility>

#include "graph/queries.h"
#include "support/shape.h"

namespace tilecast {
namespace {

// For each value that is a transposed image, the order of that transposition.
std::vector<std::optional<Shape>> find_transposed_images(const Graph& graph) {
  std::vector<bool> is_image(graph.nodes.size());
  std::vector<std::optional<Shape>> orders(graph.nodes.size());
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    is_image[at] = is_any_of<primitive::Conv, primitive::Pool>(node);
    const auto* transpose = as<primitive::Transpose>(node);
    if (transpose != nullptr && is_image[index_of(node.inputs[0])]) orders[at] = transpose->order;
    if (!is_any_of<primitive::Elementwise>(node)) continue;
    for (const ValueId input : node.inputs) {
      if (is_image[index_of(input)]) is_image[at] = true;
      if (!orders[at]) orders[at] = orders[index_of(input)];
    }
  }
  return orders;
}

}  // namespace

ImageOutputs leave_channels_last(Graph model) {
  const std::vector<std::optional<Shape>> orders = find_transposed_images(model);
  ImageOutputs result{std::move(model)};
  Graph& graph = result.graph;
  for (Graph::Port& port : graph.outputs) {
    const std::optional<Shape>& order = result.orders.emplace_back(orders[index_of(port.value)]);
    if (!order) continue;
    const Node node = graph[port.value];
    const Shape back = inverse_order(*order);
    graph.nodes.push_back(
        {primitive::Transpose{back}, {port.value}, {node.type.format, permuted(node.type.shape, back)}, node.layers});
    port.value = static_cast<ValueId>(graph.nodes.size() - 1);
  }
  return result;
}

}  // namespace tilecast
