#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <unordered_map>

#include "compiler/optimise/passes.h"
#include "graph/elements.h"
#include "graph/rewriter.h"

namespace tilecast {
namespace {

constexpr int64_t kMaxComparedElements = 1024;

std::string identity_key(const Constant& constant) {
  return fmt::format("{}+{}{}{}", fmt::ptr(constant.source.get()), constant.view.offset,
                     shape_text(constant.view.strides), constant.scale ? identity_key(*constant.scale) : "");
}

std::string literal_key(const Constant& constant, Format format) {
  const Shape shape = compact_shape(constant);
  if (!has_data(constant) || element_count(shape) > kMaxComparedElements) return identity_key(constant);
  const Bytes bytes = materialise(leading_part(constant, shape), working_format(format)).source->bytes;
  return shape_text(shape).append(reinterpret_cast<const char*>(bytes.data.data()), bytes.data.size());
}

// Nodes with equal keys have equal values.
std::string key_of(Rewriter& rewriter, const Node& node) {
  if (const Constant* constant = constant_of(node))
    return to_text(node.type) + literal_key(*constant, node.type.format);
  if (const auto* control = as<primitive::Control>(node)) {
    return fmt::format("{} {}", fmt::ptr(control->bodies[0].get()), control->result);
  }
  std::vector<size_t> inputs;
  for (const ValueId input : node.inputs) inputs.push_back(index_of(rewriter[input]));
  if (is_arithmetic(node, Arithmetic::Add) || is_arithmetic(node, Arithmetic::Mul)) std::ranges::sort(inputs);
  return fmt::format("{} {} {}", to_text(node.type), to_text(node.primitive), fmt::join(inputs, ","));
}

}  // namespace

Graph merge_common_nodes(const Graph& graph) {
  std::unordered_map<std::string, ValueId> first_with_key;
  return Rewriter::run(graph, [&](Rewriter& rewriter, ValueId value) -> std::optional<Value> {
    const auto [first, is_new] = first_with_key.try_emplace(key_of(rewriter, graph[value]), value);
    if (is_new) return std::nullopt;
    return rewriter[first->second];
  });
}

}  // namespace tilecast
