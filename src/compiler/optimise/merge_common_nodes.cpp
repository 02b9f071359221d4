#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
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
std::string key_of(const Node& node, const std::function<ValueId(ValueId)>& renumbered) {
  if (const Constant* constant = constant_of(node))
    return to_text(node.type) + literal_key(*constant, node.type.format);
  if (const auto* control = as<primitive::Control>(node)) {
    return fmt::format("{} {}", fmt::ptr(control->bodies[0].get()), control->result);
  }
  std::vector<size_t> inputs;
  for (const ValueId input : node.inputs) inputs.push_back(index_of(renumbered(input)));
  if (is_arithmetic(node, Arithmetic::Add) || is_arithmetic(node, Arithmetic::Mul)) std::ranges::sort(inputs);
  return fmt::format("{} {} {}", to_text(node.type), to_text(node.primitive), fmt::join(inputs, ","));
}

// It may be wrong only by saying yes.
bool has_equal_nodes(const Graph& graph) {
  const std::vector<int32_t> uses = count_uses(graph);
  std::vector<size_t> hashes;
  for (const Node& node : graph.nodes) {
    const bool has_own_input = std::ranges::any_of(node.inputs, [&](ValueId at) { return uses[index_of(at)] == 1; });
    if (has_own_input || as<primitive::Input>(node) != nullptr) continue;
    hashes.push_back(std::hash<std::string>()(key_of(node, std::identity())));
  }
  std::ranges::sort(hashes);
  return std::ranges::adjacent_find(hashes) != hashes.end();
}

}  // namespace

std::optional<Graph> merge_common_nodes(const Graph& graph) {
  if (!has_equal_nodes(graph)) return std::nullopt;
  std::unordered_map<std::string, ValueId> first_with_key;
  return Rewriter::run(graph, [&](Rewriter& rewriter, ValueId value) -> std::optional<Value> {
    const std::string key = key_of(graph[value], [&](ValueId input) { return rewriter.id_for(input); });
    const auto [first, is_new] = first_with_key.try_emplace(key, value);
    if (is_new) return std::nullopt;
    return rewriter[first->second];
  });
}

}  // namespace tilecast
