#include "compiler/expose_layers.h"

#include <algorithm>
#include <set>

#include "compiler/fuse/fuse.h"
#include "compiler/optimise/optimise.h"

namespace tilecast {
namespace {

std::string unused_output_name(const Graph& graph) {
  std::string name = "layer " + std::to_string(graph.outputs.size());
  while (std::ranges::find(graph.outputs, name, &Graph::Port::name) != graph.outputs.end()) name += '_';
  return name;
}

}  // namespace

ExposedGraph expose_layers(const Graph& graph, const Target& target, Format precision) {
  ExposedGraph exposed{optimise(graph)};
  // A value inside a body may be made many times or never, so only the outputs of such a model are compared.
  const auto is_control = [](const Node& node) { return std::holds_alternative<primitive::Control>(node.primitive); };
  if (std::ranges::any_of(exposed.graph.nodes, is_control)) return exposed;
  const ComputeLibrary library(target, true);
  const OpGraph fused = fuse(exposed.graph, size_bytes(precision) == 1 ? target.float16 : precision, library, true);
  std::set<ValueId> seen;
  for (const Op& op : fused.ops) {
    for (const TensorId output : op.outputs) {
      const DenseTensor& tensor = fused[output];
      if (!tensor.value || !is_float(tensor.format) || !seen.insert(*tensor.value).second) continue;
      exposed.graph.outputs.insert(exposed.graph.outputs.end() - std::ssize(exposed.graph.counts),
                                   {unused_output_name(exposed.graph), *tensor.value});
      exposed.layers.push_back({fused.layers[op.layer].name, largest_finite(tensor.format)});
    }
  }
  return exposed;
}

}  // namespace tilecast
