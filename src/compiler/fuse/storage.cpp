#include "compiler/fuse/storage.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/queries.h"

namespace tilecast {
namespace {

bool keeps_magnitude(const Node& node) {
  using enum Arithmetic;
  return is_view(node) || std::ranges::any_of(std::array{Add, Sub, Mul, Min, Select, Convert},
                                              [&](Arithmetic op) { return is_arithmetic(node, op); });
}

bool overflows(const Node& node, Format precision) {
  const std::byte* element = sole_element(node);
  if (element == nullptr || precision == Format::Dlf16) return false;
  const double value = read_float(constant_of(node)->source->format, element);
  return std::isfinite(value) && std::abs(value) > largest_finite(precision);
}

struct StorageTraits {
  bool is_statistic = false;
  bool is_huge = false;
  bool feeds_sum = false;
  bool feeds_macs = false;
};

void pass_forward(const Graph& graph, Format precision, std::vector<StorageTraits>& traits) {
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    const auto of = [&](ValueId input) -> const StorageTraits& { return traits[index_of(input)]; };
    const bool follows = is_view(node) || is_any_of<primitive::Elementwise>(node);
    traits[index].is_statistic =
        is_any_of<primitive::Reduce>(node) || (follows && std::ranges::all_of(node.inputs, [&](ValueId input) {
                                                 return of(input).is_statistic || sole_element(graph[input]) != nullptr;
                                               }));
    traits[index].is_huge =
        overflows(node, precision) ||
        (keeps_magnitude(node) && std::ranges::any_of(node.inputs, [&](ValueId in) { return of(in).is_huge; }));
  }
}

void pass_backward(const Graph& graph, std::vector<StorageTraits>& traits) {
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    for (size_t at = 0; at < node.inputs.size(); ++at) {
      StorageTraits& input = traits[index_of(node.inputs[at])];
      input.feeds_sum |= is_any_of<primitive::Reduce>(node) || (is_view(node) && traits[index].feeds_sum);
      input.feeds_macs |= at < multiplied_operands(node) || (is_view(node) && traits[index].feeds_macs);
    }
  }
}

}  // namespace

size_t multiplied_operands(const Node& node) {
  if (is_any_of<primitive::MatMul, primitive::GroupedMatMul, primitive::Conv>(node)) return 2;
  return is_any_of<primitive::Attention, primitive::PagedAttention>(node) ? 3 : 0;
}

const std::byte* sole_element(const Node& node) {
  if (constant_of(node) == nullptr) return nullptr;
  const Constant& constant = *constant_of(node);
  if (constant.scale || !constant.source->has_data() || element_count(constant.view.compact().shape) != 1) {
    return nullptr;
  }
  return constant.source->element(constant.view.offset);
}

std::vector<Format> choose_storage(const Graph& graph, Format precision, const std::vector<bool>& is_precise) {
  std::vector<StorageTraits> traits(graph.nodes.size());
  pass_forward(graph, precision, traits);
  pass_backward(graph, traits);
  std::vector<Format> formats;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    const StorageTraits& of = traits[index];
    const bool is_square = is_arithmetic(node, Arithmetic::Mul) && node.inputs[0] == node.inputs[1];
    const bool is_wide = !of.feeds_macs && (of.is_statistic || of.is_huge || (is_square && of.feeds_sum));
    const bool is_fixed = !is_float(node.type.format) || node.type.format == Format::F8;
    if (const auto* state = as<primitive::State>(node); state != nullptr && !is_fixed) {
      formats.push_back(state->storage.value_or(is_precise[index] ? Format::F32 : precision));
      continue;
    }
    formats.push_back(is_fixed ? node.type.format : is_wide || is_precise[index] ? Format::F32 : precision);
  }
  return formats;
}

}  // namespace tilecast
