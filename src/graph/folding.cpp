#include "graph/folding.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "graph/elements.h"
#include "graph/interpreter.h"
#include "graph/queries.h"
#include "support/overloaded.h"

namespace tilecast {
namespace {

constexpr int64_t kMinLazilyScaledElements = 4096;
constexpr int64_t kMaxFoldedMacs = int64_t{1} << 26;

bool changes_nothing(const GraphBuilder& builder, const Node& node) {
  if (node.inputs.size() != 1 || builder.node(node.inputs[0]).type != node.type) return false;
  return std::visit(
      Overloaded{
          [](const primitive::Elementwise& p) { return p.op == Arithmetic::Convert; },
          [](const primitive::Transpose& p) { return std::ranges::is_sorted(p.order); },
          [](const primitive::Slice& p) { return std::ranges::all_of(p.steps, [](int64_t step) { return step > 0; }); },
          [](const primitive::Pool& /*pool*/) { return false; },
          [](const primitive::HostOp& /*call*/) { return false; },
          [](const auto& /*other*/) { return true; },
      },
      node.primitive);
}

// For a node that has elements although some of its operands have none.
std::optional<ValueId> fold_empty_operands(GraphBuilder& builder, const Node& node) {
  if (std::holds_alternative<primitive::HostOp>(node.primitive)) return std::nullopt;
  ValueList filled = node.inputs;
  if (erase_if(filled, [&](ValueId input) { return element_count(builder.node(input).type.shape) == 0; }) == 0) {
    return std::nullopt;
  }
  return std::visit(Overloaded{
                        [&](const primitive::Concat& p) { return builder.concat(filled, p.axis); },
                        [&](const primitive::Scatter& /*p*/) { return node.inputs[0]; },
                        [&](const primitive::Pad& p) { return builder.full(node.type, p.fill); },
                        [&](const primitive::Reduce& p) { return builder.identity(node.type, p.op); },
                        [&](const primitive::Pool& p) { return builder.identity(node.type, p.op); },
                        [&](const auto& /*sum_of_products*/) { return builder.full(node.type, 0); },
                    },
                    node.primitive);
}

std::optional<ValueId> fold_regular_gather(GraphBuilder& builder, const Node& node) {
  const auto* gather = std::get_if<primitive::Gather>(&node.primitive);
  const std::optional<Constant> contents = gather != nullptr ? builder.contents(node.inputs[1]) : std::nullopt;
  if (!contents) return std::nullopt;
  const Shape compact = compact_shape(*contents);
  if (element_count(compact) > kMaxFoldedElements) return std::nullopt;
  std::vector<int64_t> indices = read_integers(leading_part(*contents, compact));
  Shape shape = builder.shape(node.inputs[0]);
  const int64_t rows = shape[gather->axis];
  for (int64_t& index : indices) {
    builder.require(index >= -rows && index < rows, "index {} is out of range for {} rows", index, rows);
    if (index < 0) index += rows;
  }
  const int64_t step = indices.size() > 1 ? indices[1] - indices[0] : 0;
  if (std::ranges::adjacent_find(indices, [&](int64_t a, int64_t b) { return b - a != step; }) != indices.end()) {
    return std::nullopt;
  }
  Shape starts(shape.size(), 0);
  Shape steps(shape.size(), 1);
  starts[gather->axis] = indices[0];
  steps[gather->axis] = step;
  shape[gather->axis] = step == 0 ? 1 : std::ssize(indices);
  const ValueId picked = builder.slice(node.inputs[0], starts, steps, shape);
  const Shape spread = step == 0 ? Shape(compact.size(), 1) : compact;
  shape.insert(shape.erase(shape.begin() + gather->axis), spread.begin(), spread.end());
  return builder.broadcast(builder.reshape(picked, shape), node.type.shape);
}

std::optional<Constant> fold_view(const Node& node, const Constant& operand) {
  const bool copies = std::holds_alternative<primitive::Reshape>(node.primitive) && !reshaped(operand, node.type.shape);
  const bool expands = element_count(node.type.shape) > std::max(kMaxFoldedElements, operand.source->elements);
  if (copies && (expands || !has_data(operand))) return std::nullopt;
  return evaluate(node, std::span(&operand, 1));
}

std::optional<Constant> fold_lazy_product(const Constant& a, const Constant& b) {
  const int64_t a_elements = element_count(compact_shape(a));
  const int64_t b_elements = element_count(compact_shape(b));
  if (a_elements < b_elements) return fold_lazy_product(b, a);
  if (a_elements < kMinLazilyScaledElements || a_elements == b_elements) return std::nullopt;
  return scaled(a, b);
}

std::optional<Constant> fold_elementwise(Node node, Arithmetic op, Format from, std::vector<Constant> operands) {
  const Format to = node.type.format;
  if (op == Arithmetic::Convert && is_float(from) && is_float(to) && size_bytes(to) > size_bytes(from)) {
    return operands[0];
  }
  if (op == Arithmetic::Mul && is_float(to)) {
    if (auto product = fold_lazy_product(operands[0], operands[1])) return product;
  }
  Shape compact(node.type.shape.size(), 1);
  for (const Constant& operand : operands) {
    std::ranges::transform(compact, compact_shape(operand), compact.begin(), std::ranges::max);
  }
  if (element_count(compact) > kMaxFoldedElements || !std::ranges::all_of(operands, has_data)) return std::nullopt;
  for (Constant& operand : operands) operand = leading_part(operand, compact);
  std::swap(node.type.shape, compact);
  Constant result = evaluate(node, operands);
  result.view = result.view.broadcast(compact);
  return result;
}

bool is_quick(const Node& node, std::span<const Constant> operands) {
  const bool reads_all = !std::holds_alternative<primitive::Gather>(node.primitive);
  const auto is_small = [](const Constant& operand) { return element_count(operand.view.shape) <= kMaxFoldedElements; };
  const int64_t results = element_count(node.type.shape);
  if (results > kMaxFoldedElements || (reads_all && !std::ranges::all_of(operands, is_small))) return false;
  const auto shape = [&](size_t operand) -> const Shape& { return operands[operand].view.shape; };
  const double macs_per_result =
      std::visit(Overloaded{
                     [&](const primitive::MatMul& /*p*/) { return static_cast<double>(shape(0).back()); },
                     [&](const primitive::GroupedMatMul& /*p*/) { return static_cast<double>(shape(0).back()); },
                     [&](const primitive::Conv& /*p*/) {
                       return static_cast<double>(element_count(std::span(shape(1)).first(shape(1).size() - 1)));
                     },
                     [&](const primitive::Attention& /*p*/) { return static_cast<double>(element_count(shape(1))); },
                     [](const primitive::Pool& p) {
                       return std::accumulate(p.kernel.begin(), p.kernel.end(), 1.0, std::multiplies<>());
                     },
                     [](const auto& /*other*/) { return 1.0; },
                 },
                 node.primitive);
  return macs_per_result * static_cast<double>(results) <= kMaxFoldedMacs;
}

std::optional<Constant> fold_constants(const GraphBuilder& builder, const Node& node) {
  std::vector<Constant> operands;
  for (const ValueId input : node.inputs) {
    const Constant* constant = constant_of(builder.node(input));
    if (constant == nullptr) return std::nullopt;
    operands.push_back(*constant);
  }
  if (is_view(node)) return fold_view(node, operands[0]);
  if (const auto* elementwise = std::get_if<primitive::Elementwise>(&node.primitive)) {
    return fold_elementwise(node, elementwise->op, builder.format(node.inputs[0]), std::move(operands));
  }
  if (!std::ranges::all_of(operands, has_data) || !is_quick(node, operands)) return std::nullopt;
  return evaluate(node, operands);
}

// Only a product can read packed weights, so a view that keeps their rows whole moves to the codes and the scales.
std::optional<ValueId> fold_view_of_packed(GraphBuilder& builder, const Node& node) {
  const bool is_product = is_any_of<primitive::MatMul, primitive::GroupedMatMul, primitive::Conv>(node);
  bool misreads = false;
  for (size_t at = 0; at < node.inputs.size(); ++at) {
    misreads |= is_any_of<primitive::Unpack>(builder.node(node.inputs[at])) && !(is_product && at == 1);
  }
  if (!misreads) return std::nullopt;
  Node packed = builder.node(node.inputs[0]);
  const Shape& before = packed.type.shape;
  Shape shape = node.type.shape;
  const size_t rows = shape.size() - 2;
  const auto* slice = as<primitive::Slice>(node);
  const bool keeps_rows = is_view(node) && !is_any_of<primitive::Transpose>(node) && shape.size() >= 2 &&
                          shape[rows] == before[before.size() - 2] &&
                          (slice != nullptr ? slice->steps[rows] == 1 : shape.back() == before.back());
  if (!keeps_rows) {
    builder.refuse(ErrorKind::Unsupported,
                   fmt::format("only a product can read quantised weights, not {}", name_of(node.primitive)));
  }
  for (ValueId& operand : packed.inputs) {
    shape[rows] = builder.shape(operand)[before.size() - 2];
    operand = builder.add(node.primitive, {operand}, {builder.format(operand), shape});
  }
  return builder.add(packed.primitive, packed.inputs, node.type);
}

}  // namespace

std::optional<ValueId> fold(GraphBuilder& builder, const Node& node) {
  if (node.inputs.empty()) return std::nullopt;
  if (element_count(node.type.shape) == 0) return builder.constant(node.type, {});
  if (std::holds_alternative<primitive::Control>(node.primitive)) return std::nullopt;
  if (std::holds_alternative<primitive::Unpack>(node.primitive)) return std::nullopt;
  if (changes_nothing(builder, node)) return node.inputs[0];
  if (const auto value = fold_view_of_packed(builder, node)) return value;
  if (const auto value = fold_empty_operands(builder, node)) return value;
  if (const auto value = fold_regular_gather(builder, node)) return value;
  if (auto constant = fold_constants(builder, node)) return builder.literal(std::move(*constant), node.type.format);
  return std::nullopt;
}

}  // namespace tilecast
