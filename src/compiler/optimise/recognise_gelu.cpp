// x * 0.5 * (1 + erf(x / sqrt(2))), however the three factors are ordered and bracketed.
#include <array>
#include <cmath>
#include <numbers>

#include "compiler/optimise/passes.h"
#include "graph/rewriter.h"

namespace tilecast {
namespace {

using enum Arithmetic;

// Exporters round the constant to the model's format, and some models spell it with five digits.
bool is_root_of_half(double number, Format format) {
  return std::abs(number * std::numbers::sqrt2 - 1) < (size_bytes(format) == 2 ? 2e-4 : 2e-5);
}

// The nodes of 1 + erf(x / sqrt(2)), if that is what `gate` is.
std::optional<ValueList> match_gate(const Graph& graph, ValueId gate, ValueId x) {
  const auto sum = match_with_number(graph, gate, Add);
  if (!sum || sum->number != 1 || !is_arithmetic(graph[sum->operand], Erf)) return std::nullopt;
  const ValueId argument = graph[sum->operand].inputs[0];
  const auto product = match_with_number(graph, argument, Mul);
  if (!product || product->operand != x || !is_root_of_half(product->number, graph[x].type.format)) return std::nullopt;
  return ValueList{gate, sum->operand, argument};
}

std::optional<Value> recognise(Rewriter& rewriter, ValueId value) {
  const Graph& graph = rewriter.old();
  if (!is_arithmetic(graph[value], Mul)) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const ValueId inner = graph[value].inputs[side];
    if (!is_arithmetic(graph[inner], Mul)) continue;
    const std::array factors{graph[value].inputs[1 - side], graph[inner].inputs[0], graph[inner].inputs[1]};
    for (size_t half = 0; half < 3; ++half) {
      if (uniform_value(graph[factors[half]]) != 0.5) continue;
      for (const size_t turn : {1, 2}) {
        const ValueId x = factors[(half + turn) % 3];
        auto nodes = match_gate(graph, factors[(half + 3 - turn) % 3], x);
        if (!nodes) continue;
        nodes->insert(nodes->end(), {inner, value});
        rewriter.stand_for(*nodes);
        return rewriter[x].apply(Gelu);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Graph> recognise_gelu(const Graph& graph) { return Rewriter::run_if_needed(graph, recognise); }

}  // namespace tilecast
