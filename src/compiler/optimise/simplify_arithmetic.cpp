#include <algorithm>
#include <cmath>

#include "compiler/optimise/passes.h"
#include "graph/elements.h"
#include "graph/rewriter.h"
#include "support/scalar_arithmetic.h"

namespace tilecast {
namespace {

using enum Arithmetic;

constexpr int64_t kMaxInvertedElements = 1 << 16;
// A divisor within this factor of 1 has a reciprocal that every precision holds as a normal number.
constexpr double kMaxInvertedMagnitude = 1 << 14;
constexpr int64_t kLeastSpreadElements = 1 << 15;
constexpr int64_t kLeastRowElements = 32;

bool is_step(const Node& node, Arithmetic op) {
  return op == Floor || op == Round || op == Rem || op == Sin || op == Cos || is_comparison(op) ||
         (op == Convert && !is_float(node.type.format));
}

// Values whose last bit can decide a rounding or a comparison, as in quantisation, or turn a large angle.
std::vector<bool> find_values_before_steps(const Graph& graph) {
  std::vector<bool> before_step(graph.nodes.size());
  for (size_t at = graph.nodes.size(); at-- > 0;) {
    const Node& node = graph.nodes[at];
    const auto* elementwise = as<primitive::Elementwise>(node);
    const bool passes_on = before_step[at] && (elementwise != nullptr || is_view(node));
    if (!passes_on && (elementwise == nullptr || !is_step(node, elementwise->op))) continue;
    for (const ValueId input : node.inputs) before_step[index_of(input)] = true;
  }
  return before_step;
}

std::optional<double> number_in(const Value& value) { return uniform_value(value.builder().node(value)); }

bool is_invertible(const Value& divisor) {
  const std::optional<Constant> contents = divisor.builder().contents(divisor);
  if (!contents || element_count(compact_shape(*contents)) > kMaxInvertedElements) return false;
  return std::ranges::all_of(read_floats(leading_part(*contents, compact_shape(*contents))), [](double value) {
    return std::abs(value) <= kMaxInvertedMagnitude && std::abs(value) >= 1 / kMaxInvertedMagnitude;
  });
}

std::optional<Value> drop_identity(Arithmetic op, const std::vector<Value>& operands) {
  if (op == Select) {
    const std::optional<double> condition = number_in(operands[0]);
    return condition ? std::optional(operands[*condition != 0 ? 1 : 2]) : std::nullopt;
  }
  const bool logical = operands[0].format() == Format::Bool;
  std::optional<double> identity;
  if (op == Add || op == Sub || op == Or || op == Xor) identity = 0;
  if (op == Mul || op == Div || op == Pow || (op == And && logical)) identity = 1;
  if (op == Max || op == Min) identity = float_identity(op);
  if (!identity) return std::nullopt;
  if (number_in(operands[1]) == identity) return operands[0];
  if (op != Sub && op != Div && op != Pow && number_in(operands[0]) == identity) return operands[1];
  return std::nullopt;
}

std::optional<Value> expand_power(const Value& x, std::optional<double> exponent) {
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (!is_float(x.format())) return std::nullopt;
  if (exponent == 0.5) return x.apply(Sqrt);
  if (exponent == -0.5) return 1 / x.apply(Sqrt);
  if (exponent == -1) return 1 / x;
  return std::nullopt;
}

// The shape that the operands fill without being broadcast.
Shape needed_shape(const std::vector<Value>& operands) {
  Shape shape;
  for (const Value& operand : operands) shape = operand.builder().broadcast_shape(shape, unbroadcast(operand).shape());
  return shape;
}

// The largest of a whole tensor would keep one engine busy. All can find the largest of each row first.
std::optional<Value> extreme_by_rows(Rewriter& rewriter, const Node& node, const primitive::Reduce& reduce) {
  const Shape& shape = rewriter.old()[node.inputs[0]].type.shape;
  const int64_t elements = element_count(shape);
  if ((reduce.op != Max && reduce.op != Min) || element_count(node.type.shape) > 1 || elements < kLeastSpreadElements)
    return std::nullopt;
  if (shape.back() < kLeastRowElements || shape.back() == elements) return std::nullopt;
  const Value x = rewriter[node.inputs[0]];
  return x.reduce(reduce.op, {x.rank() - 1}).reduce(reduce.op, reduce.axes);
}

std::optional<Value> simplify(Rewriter& rewriter, const Node& node, bool before_step) {
  if (const auto* reduce = as<primitive::Reduce>(node)) return extreme_by_rows(rewriter, node, *reduce);
  const auto* elementwise = as<primitive::Elementwise>(node);
  if (elementwise == nullptr) return std::nullopt;
  const auto is_literal = [&](ValueId input) { return constant_of(rewriter.node_for(input)) != nullptr; };
  const auto is_broadcast = [&](ValueId input) { return is_any_of<primitive::Broadcast>(rewriter.node_for(input)); };
  if (std::ranges::none_of(node.inputs, is_literal) && !std::ranges::all_of(node.inputs, is_broadcast))
    return std::nullopt;
  const Arithmetic op = elementwise->op;
  GraphBuilder& builder = rewriter.builder();
  std::vector<Value> operands;
  for (const ValueId input : node.inputs) operands.push_back(rewriter[input]);
  if (auto same = drop_identity(op, operands)) return same;

  const Shape shape = needed_shape(operands);
  if (shape != node.type.shape) {
    for (Value& operand : operands) operand = unbroadcast(operand).broadcast(shape);
  }
  std::optional<Value> result;
  if (op == Pow) result = expand_power(operands[0], number_in(operands[1]));
  if (op == Div && is_float(node.type.format) && !before_step && is_invertible(operands[1])) {
    result = operands[0] * (1 / operands[1]);
  }
  if (!result) {
    result = Value(builder, builder.add(*elementwise, {operands.begin(), operands.end()}, {node.type.format, shape}));
  }
  return result->broadcast(node.type.shape);
}

}  // namespace

std::optional<Graph> simplify_arithmetic(const Graph& graph) {
  const std::vector<bool> before_step = find_values_before_steps(graph);
  return Rewriter::run_if_needed(graph, [&](Rewriter& rewriter, ValueId value) {
    return simplify(rewriter, graph[value], before_step[index_of(value)]);
  });
}

}  // namespace tilecast
