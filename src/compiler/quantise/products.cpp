#include "compiler/quantise/products.h"

#include <algorithm>
#include <cmath>

#include "graph/elements.h"
#include "graph/rewriter.h"

namespace tilecast {
namespace {

using enum Arithmetic;

// Fewer weights save less than their scales cost.
constexpr int64_t kLeastWeights = 64;
constexpr int kMostNodesBeforeWeights = 6;
constexpr int64_t kMostMaskElements = 1 << 14;

bool picks_elements(const Node& node) {
  const auto* pool = as<primitive::Pool>(node);
  return pool != nullptr ? pool->op == Max
                         : as<primitive::Reshape>(node) != nullptr || as<primitive::Transpose>(node) != nullptr;
}

// Folding leaves the dequantisation of large weights to the chip, so this looks through it.
std::optional<Constant> weights_at(const Graph& graph, ValueId value, int nodes_left) {
  const Node& node = graph[value];
  if (const Constant* constant = constant_of(node)) return *constant;
  if (nodes_left == 0 || node.inputs.empty()) return std::nullopt;
  std::optional<Constant> operand = weights_at(graph, node.inputs[0], nodes_left - 1);
  if (!operand || operand->source->format != Format::I8) return std::nullopt;
  if (const auto* transpose = as<primitive::Transpose>(node)) {
    return with_view(*operand, [&](const View& view) { return view.transposed(transpose->order); });
  }
  if (as<primitive::Broadcast>(node) != nullptr) {
    return with_view(*operand, [&](const View& view) { return view.broadcast(node.type.shape); });
  }
  if (as<primitive::Reshape>(node) != nullptr) return reshaped(*operand, node.type.shape);
  const bool is_real = is_float(node.type.format);
  if (is_arithmetic(node, Convert) && (is_real || node.type.format == Format::I32)) return operand;
  const Constant* factor = is_real && is_arithmetic(node, Mul) ? constant_of(graph[node.inputs[1]]) : nullptr;
  return factor != nullptr ? scaled(*operand, *factor) : std::nullopt;
}

std::optional<Coding> coding_of(const Graph& graph, ValueId value) {
  Coding coding{value};
  if (const auto product = match_with_number(graph, value, Mul); product && is_float(graph[value].type.format)) {
    coding = {product->operand, product->number};
  }
  if (const Node& node = graph[coding.codes]; is_arithmetic(node, Sub)) {
    const std::optional<double> zero_point = uniform_value(graph[node.inputs[1]]);
    if (!zero_point) return std::nullopt;
    coding = {node.inputs[0], coding.scale, *zero_point};
  }
  if (!is_arithmetic(graph[coding.codes], Convert)) return std::nullopt;
  coding.codes = graph[coding.codes].inputs[0];
  const Format format = graph[coding.codes].type.format;
  const double code = largest_finite(format) - coding.zero_point;
  // Padding holds the zero point, so that has to be one of the codes.
  const bool is_valid = (format == Format::I8 || format == Format::U8) && code >= 0 && code <= UINT8_MAX &&
                        code == std::floor(code) && coding.scale > 0 && std::isfinite(coding.scale);
  return is_valid ? std::optional(coding) : std::nullopt;
}

// A product with ones and zeros picks or sums its input, as a running sum does, and is no layer.
bool is_mask(const Constant& weights) {
  if (!is_float(weights.source->format) || !has_data(weights) || element_count(weights.view.shape) > kMostMaskElements)
    return false;
  const double first = read_floats(leading_part(weights, Shape(weights.view.shape.size(), 1))).front();
  if (first != 0 && first != 1) return false;
  const std::vector<double> values = read_floats(weights);
  const auto ones = std::ranges::count(values, 1);
  const auto zeros = std::ranges::count(values, 0);
  return ones > 0 && zeros > 0 && ones + zeros == std::ssize(values);
}

// Bytes with one scale for a whole column need no unpacking where the tensor unit has their format.
std::optional<Constant> column_scales(const Graph& graph, const Node& product) {
  const Node& unpack = graph[product.inputs[1]];
  if (is_half_byte(as<primitive::Unpack>(unpack)->codes) || unpack.inputs.size() > 2) return std::nullopt;
  const Node& scales = graph[unpack.inputs[1]];
  const Shape compact = compact_shape(*constant_of(scales));
  const bool by_expert = is_any_of<primitive::GroupedMatMul>(product);
  const int64_t distinct = compact.back() * (by_expert ? compact.front() : 1);
  if (!is_float(scales.type.format) || element_count(compact) != distinct) return std::nullopt;
  return with_view(*constant_of(scales), [&](const View& view) {
    return by_expert ? View{{view.shape[0], view.shape[2]}, {view.strides[0], view.strides[2]}, view.offset}
                     : View{{view.shape.back()}, {view.strides.back()}, view.offset};
  });
}

std::optional<Product> product_at(const Graph& graph, ValueId value) {
  const Node& node = graph[value];
  const auto* conv = as<primitive::Conv>(node);
  const auto* grouped = as<primitive::GroupedMatMul>(node);
  if (grouped != nullptr ? grouped->is_scaled : !is_any_of<primitive::Conv, primitive::MatMul>(node))
    return std::nullopt;
  const Node& second = graph[node.inputs[1]];
  const std::optional<Constant> own_scales =
      is_any_of<primitive::Unpack>(second) ? column_scales(graph, node) : std::nullopt;
  std::optional<Constant> weights = own_scales ? std::optional(*constant_of(graph[second.inputs[0]]))
                                               : weights_at(graph, node.inputs[1], kMostNodesBeforeWeights);
  if (!weights || constant_of(graph[node.inputs[0]]) != nullptr) return std::nullopt;
  Shape shape = weights->view.shape;
  if (is_any_of<primitive::MatMul>(node)) {
    std::copy_n(compact_shape(*weights).begin(), shape.size() - 2, shape.begin());
  } else if (conv != nullptr && conv->groups > 1 && shape[shape.size() - 2] == 1) {
    // A depthwise convolution runs on the vector unit, which works in fp32 anyway.
    return std::nullopt;
  }
  if (element_count(shape) < kLeastWeights || is_mask(leading_part(*weights, shape))) return std::nullopt;
  Product product{value, leading_part(*weights, shape), node.inputs[0]};
  while (picks_elements(graph[product.source])) product.source = graph[product.source].inputs[0];
  product.is_by_expert = grouped != nullptr;
  product.own_scales = own_scales;
  if (!product.is_by_expert && !own_scales) product.own_coding = coding_of(graph, product.source);
  const bool is_integer_model = graph[node.inputs[0]].type.format == Format::I32 && product.own_coding;
  return is_float(node.type.format) || is_integer_model ? std::optional(product) : std::nullopt;
}

}  // namespace

std::vector<Product> find_products(const Graph& graph) {
  std::vector<Product> products;
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    if (auto product = product_at(graph, static_cast<ValueId>(at))) products.push_back(std::move(*product));
  }
  return products;
}

}  // namespace tilecast
