#include "graph/intervals.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "graph/elements.h"
#include "graph/queries.h"
#include "support/scalar_arithmetic.h"

namespace tilecast {
namespace {

using enum Arithmetic;

// Larger constants are weights, which decide no size.
constexpr int64_t kMaxReadElements = 4096;
constexpr double kRounding = 1e-5;

Interval of_format(Format format) {
  if (format == Format::Bool) return {0, 1};
  if (format == Format::U32 || format == Format::U64) return {.least = 0};
  if (is_float(format) || size_bytes(format) > 2) return {};
  return {real(integer_identity(Max, format)), real(integer_identity(Min, format))};
}

// An integer that leaves its format wraps round.
Interval held_in(Format format, const Interval& interval) {
  const Interval all = of_format(format);
  return interval.least >= all.least && interval.most <= all.most ? interval : all;
}

Interval product(const Interval& a, const Interval& b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [least, most] =
      std::minmax({times(a.least, b.least), times(a.least, b.most), times(a.most, b.least), times(a.most, b.most)});
  return {least, most};
}

Interval quotient(const Interval& a, const Interval& b) {
  if (b.least <= 0 && b.most >= 0) return {};
  if (b.least != b.most || std::isinf(b.least)) return product(a, {1 / b.most, 1 / b.least});
  return {std::min(a.least / b.least, a.most / b.least), std::max(a.least / b.least, a.most / b.least)};
}

Interval exact(Arithmetic op, std::span<const Interval> operands) {
  const Interval& a = operands.front();
  const Interval& b = operands.back();
  switch (op) {
    case Convert:
      return a;
    case Add:
      return {a.least + b.least, a.most + b.most};
    case Sub:
      return {a.least - b.most, a.most - b.least};
    case Mul:
      return product(a, b);
    case Div:
      return quotient(a, b);
    case Rem:
      return {a.least < 0 ? -std::max(-b.least, b.most) : 0, std::max(-b.least, b.most)};
    case Max:
      return {std::max(a.least, b.least), std::max(a.most, b.most)};
    case Min:
      return {std::min(a.least, b.least), std::min(a.most, b.most)};
    case Equal:
      return {0, a.most < b.least || b.most < a.least ? 0.0 : 1.0};
    case Less:
      return {a.most < b.least ? 1.0 : 0.0, a.least < b.most ? 1.0 : 0.0};
    case LessEqual:
      return {a.most <= b.least ? 1.0 : 0.0, a.least <= b.most ? 1.0 : 0.0};
    case Select:
      return hull(operands[1], b);
    case Abs:
      return {0, std::max(-a.least, a.most)};
    case Floor:
    case Round:
      return {std::floor(a.least), std::ceil(a.most)};
    case Sigmoid:
      return {0, 1};
    case Tanh:
    case Erf:
    case Sin:
    case Cos:
      return {-1, 1};
    default:
      return {};
  }
}

Interval of_constant(const Constant& constant) {
  const Shape compact = compact_shape(constant);
  if (element_count(compact) == 0) return {0, 0};
  if (!has_data(constant) || element_count(compact) > kMaxReadElements) return {};
  const std::vector<double> numbers = read_floats(leading_part(constant, compact));
  const auto [least, most] = std::ranges::minmax(numbers);
  return {least, most};
}

Interval unchecked(const Graph& graph, const Node& node, std::span<const Interval> operands) {
  using namespace primitive;
  if (const Constant* constant = constant_of(node)) return of_constant(*constant);
  if (const auto* elementwise = as<Elementwise>(node)) {
    const Format format = node.type.format;
    if (is_float(format) || !is_float(graph[node.inputs[0]].type.format))
      return interval_of(elementwise->op, format, operands);
    // Rounding may have moved a float a little beyond its ends, and NaN fails every comparison.
    const Interval& exact = operands[0];
    const Interval wider{exact.least - std::abs(exact.least) * kRounding,
                         exact.most + std::abs(exact.most) * kRounding};
    return format == Format::Bool ? Interval{} : interval_of(Convert, format, std::span(&wider, 1));
  }
  if (is_view(node) || is_any_of<Gather>(node)) return operands[0];
  if (is_any_of<Scatter>(node)) return hull(operands[0], operands[2]);
  if (const auto* pad = as<Pad>(node)) return hull(operands[0], {pad->fill, pad->fill});
  if (is_any_of<Concat>(node)) {
    Interval all = operands[0];
    for (const Interval& part : operands) all = hull(all, part);
    return all;
  }
  const auto* reduce = as<Reduce>(node);
  if (reduce == nullptr || reduce->op == Mul) return {};
  const double terms = real(element_count(graph[node.inputs[0]].type.shape) / element_count(node.type.shape));
  return reduce->op == Add ? product(operands[0], {terms, terms}) : operands[0];
}

}  // namespace

Interval hull(const Interval& a, const Interval& b) { return {std::min(a.least, b.least), std::max(a.most, b.most)}; }

Interval overlap(const Interval& a, const Interval& b) {
  const double least = std::clamp(a.least, b.least, b.most);
  return {least, std::clamp(a.most, least, b.most)};
}

Interval interval_of(Arithmetic op, Format result, std::span<const Interval> operands) {
  const Interval found = exact(op, operands);
  if (result == Format::Bool && !is_comparison(op)) return of_format(result);
  return held_in(result, is_float(result) ? found : Interval{std::trunc(found.least), std::trunc(found.most)});
}

Interval interval_of(const Graph& graph, const Node& node, std::span<const Interval> known) {
  std::vector<Interval> operands;
  for (const ValueId input : node.inputs) operands.push_back(known[index_of(input)]);
  return held_in(node.type.format, unchecked(graph, node, operands));
}

}  // namespace tilecast
