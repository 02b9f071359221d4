// matmul(softmax(steps(matmul(q, k'))), v), where a step is a factor, an added mask, a Select mask, a conversion, or a
// reshape of the batch axes.
//
// A row that is masked whole with minus infinity gives NaN when spelt out, and zeros after PyTorch's IsNaN guard. Both
// are kept. One thing changes: a NaN or an infinity in q or k reaches the result, even where a guard or a Select mask
// would have hidden it.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "compiler/optimise/passes.h"
#include "graph/rewriter.h"

namespace tilecast {
namespace {

using enum Arithmetic;

constexpr int kMaxSteps = 8;
// Adding a number below this to a score gives that number in fp32, so adding it is the same as selecting it.
constexpr double kLargestSwallowingMask = -1e9;

struct Step {
  ValueId value;
  size_t scores_side;  // which operand leads back to the scores
};

struct Match {
  ValueId scores{};         // matmul(q, k')
  std::vector<Step> steps;  // from the scores to the softmax
  Format format = Format::F32;
  bool guarded = false;
  ValueList nodes;  // all from the scores to the last matmul
};

class Matcher {
 public:
  Matcher(const Graph& graph, const std::vector<int32_t>& uses) : graph_(graph), uses_(uses) {}

  std::optional<Match> match(ValueId product) && {
    if (as<primitive::MatMul>(graph_[product]) == nullptr) return std::nullopt;
    match_.nodes = {product};
    const ValueId probabilities = skip_neutral(skip_guard(skip_neutral(graph_[product].inputs[0])));
    const std::optional<ValueId> logits = match_softmax(probabilities);
    if (!logits || !match_steps(*logits, kMaxSteps) || !is_private()) return std::nullopt;
    // Two dense layers around a softmax are better spread over the engines by their columns.
    const auto has_weights = [&](ValueId layer) { return constant_of(graph_[graph_[layer].inputs[1]]) != nullptr; };
    if (has_weights(match_.scores) && has_weights(product)) return std::nullopt;
    match_.format = graph_[probabilities].type.format;
    return std::move(match_);
  }

 private:
  bool is_neutral(const Node& node) const {
    if (is_arithmetic(node, Convert)) return is_float(graph_[node.inputs[0]].type.format) && is_float(node.type.format);
    if (as<primitive::Reshape>(node) == nullptr) return false;
    const Shape& from = graph_[node.inputs[0]].type.shape;
    const Shape& to = node.type.shape;
    return from.size() >= 2 && to.size() >= 2 && std::equal(from.end() - 2, from.end(), to.end() - 2);
  }

  ValueId skip_neutral(ValueId value) {
    for (int step = 0; step < kMaxSteps && is_neutral(graph_[value]); ++step) {
      match_.nodes.push_back(value);
      value = graph_[value].inputs[0];
    }
    return value;
  }

  // select(not (p == p), 0, p)
  ValueId skip_guard(ValueId value) {
    const Node& guard = graph_[value];
    if (!is_arithmetic(guard, Select) || uniform_value(graph_[guard.inputs[1]]) != 0) return value;
    const ValueId guarded = guard.inputs[2];
    const auto negation = match_with_number(graph_, guard.inputs[0], Xor);
    if (!negation || negation->number != 1) return value;
    const Node& equal = graph_[negation->operand];
    if (!is_arithmetic(equal, Equal) || equal.inputs != ValueList{guarded, guarded}) return value;
    match_.nodes.insert(match_.nodes.end(), {value, guard.inputs[0], negation->operand});
    match_.guarded = true;
    return guarded;
  }

  // x, if the value is `op`(x, broadcast(`reduction` of x over its last axis)).
  std::optional<ValueId> match_with_own_row(ValueId value, Arithmetic op, Arithmetic reduction) {
    const Node& node = graph_[value];
    if (!is_arithmetic(node, op) || as<primitive::Broadcast>(graph_[node.inputs[1]]) == nullptr) return std::nullopt;
    const ValueId row = graph_[node.inputs[1]].inputs[0];
    const auto* reduce = as<primitive::Reduce>(graph_[row]);
    if (reduce == nullptr || reduce->op != reduction || reduce->axes != Shape{std::ssize(node.type.shape) - 1} ||
        graph_[row].inputs[0] != node.inputs[0]) {
      return std::nullopt;
    }
    match_.nodes.insert(match_.nodes.end(), {value, node.inputs[1], row});
    return node.inputs[0];
  }

  std::optional<ValueId> match_softmax(ValueId value) {
    const std::optional<ValueId> exponential = match_with_own_row(value, Div, Add);
    if (!exponential || !is_arithmetic(graph_[*exponential], Exp)) return std::nullopt;
    match_.nodes.push_back(*exponential);
    return match_with_own_row(graph_[*exponential].inputs[0], Sub, Max);
  }

  bool can_step_through(const Node& node, size_t side) const {
    if (is_neutral(node) || is_arithmetic(node, Add)) return true;
    if (is_arithmetic(node, Mul)) {
      const double factor = uniform_value(graph_[node.inputs[1 - side]]).value_or(0);
      return factor > 0 && std::isfinite(factor);
    }
    return is_arithmetic(node, Select) && side > 0 &&
           uniform_value(graph_[node.inputs[3 - side]]).value_or(0) <= kLargestSwallowingMask;
  }

  bool match_steps(ValueId value, int steps_left) {
    const Node& node = graph_[value];
    if (as<primitive::MatMul>(node) != nullptr) {
      match_.scores = value;
      match_.nodes.push_back(value);
      return true;
    }
    for (size_t side = 0; side < node.inputs.size() && steps_left > 0; ++side) {
      if (!can_step_through(node, side) || !match_steps(node.inputs[side], steps_left - 1)) continue;
      match_.steps.push_back({value, side});
      match_.nodes.push_back(value);
      return true;
    }
    return false;
  }

  // Nothing outside the pattern reads the scores or the probabilities, and they are neither a mask nor v.
  bool is_private() const {
    std::map<ValueId, int32_t> reads;
    for (const ValueId value : match_.nodes) {
      for (const ValueId input : graph_[value].inputs) ++reads[input];
    }
    const auto is_inside = [&](ValueId value) { return std::ranges::count(match_.nodes, value) > 0; };
    const auto masks_itself = [&](const Step& step) {
      return std::ranges::count_if(graph_[step.value].inputs, is_inside) > 1;
    };
    return std::all_of(match_.nodes.begin() + 1, match_.nodes.end(),
                       [&](ValueId value) { return reads[value] == uses_[index_of(value)]; }) &&
           !is_inside(graph_[match_.nodes[0]].inputs[1]) && std::ranges::none_of(match_.steps, masks_itself);
  }

  const Graph& graph_;
  const std::vector<int32_t>& uses_;
  Match match_;
};

// The steps, as scale * scores + bias. The bias is left unbroadcast, and belongs to scores of this shape.
struct Logits {
  double scale = 1;
  std::optional<Value> bias;
  Shape shape;
};

void take_step(Rewriter& rewriter, const Step& step, Format format, Logits& logits) {
  const Node& node = rewriter.old()[step.value];
  if (node.inputs.size() == 1) return;
  rewriter.stand_for(std::span(&step.value, 1));
  const size_t other_side = (is_arithmetic(node, Select) ? 3 : 1) - step.scores_side;
  if (is_arithmetic(node, Mul)) {
    const double factor = uniform_value(rewriter.old()[node.inputs[other_side]]).value();
    logits.scale *= factor;
    if (logits.bias) logits.bias = *logits.bias * factor;
    return;
  }
  if (logits.bias && logits.shape != node.type.shape) {
    logits.bias = logits.bias->broadcast(logits.shape).reshape(node.type.shape);
  }
  logits.shape = node.type.shape;
  const Value mask = unbroadcast(rewriter[node.inputs[other_side]]).convert(format);
  if (is_arithmetic(node, Add)) {
    logits.bias = logits.bias ? *logits.bias + mask : mask;
    return;
  }
  const Value condition = unbroadcast(rewriter[node.inputs[0]]);
  const Value kept = logits.bias.value_or(mask.scalar(0));
  logits.bias = step.scores_side == 1 ? select(condition, kept, mask) : select(condition, mask, kept);
}

// Attention gives zeros for a row that is masked whole, so an unguarded softmax needs its NaN put back.
Value poison_masked_rows(const Value& bias) {
  const Value masked = bias.reduce(Max, {-1}).apply(Equal, -std::numeric_limits<double>::infinity());
  return select(masked, bias.scalar(std::numeric_limits<double>::quiet_NaN()), bias);
}

// The new value for q or k, without a factor that was applied to it before a few views.
Value without_factor(Rewriter& rewriter, ValueId value, double& scale, ValueList& nodes) {
  const Graph& graph = rewriter.old();
  ValueList views;
  ValueId source = value;
  for (; is_view(graph[source]) && std::ssize(views) < kMaxSteps; source = graph[source].inputs[0])
    views.push_back(source);
  const auto product = match_with_number(graph, source, Mul);
  if (!product || !std::isfinite(scale * product->number)) return rewriter[value];
  scale *= product->number;
  nodes.push_back(source);
  Value result = rewriter[product->operand];
  for (; !views.empty(); views.pop_back()) {
    const Node& view = graph[views.back()];
    rewriter.builder().set_layers(view.layers);
    result = result.with(rewriter.builder().add(view.primitive, {result}, view.type));
  }
  return result;
}

Value build(Rewriter& rewriter, Match match) {
  const Node& scores = rewriter.old()[match.scores];
  const Node& product = rewriter.old()[match.nodes[0]];
  Logits logits{.shape = scores.type.shape};
  for (const Step& step : match.steps) take_step(rewriter, step, match.format, logits);
  if (logits.bias && !match.guarded) logits.bias = poison_masked_rows(*logits.bias);
  const Value q = without_factor(rewriter, scores.inputs[0], logits.scale, match.nodes);
  const Value k = without_factor(rewriter, scores.inputs[1], logits.scale, match.nodes);

  rewriter.builder().set_layers(product.layers);
  const auto batched = [&](const Value& matrices) {
    Shape shape(logits.shape.begin(), logits.shape.end() - 2);
    shape.insert(shape.end(), {matrices.extent(-2), matrices.extent(-1)});
    return matrices.reshape(shape).convert(match.format);
  };
  const Value queries = batched(q);
  const Value keys = batched(k.move_axis(-1, -2));
  const Value values = batched(rewriter[product.inputs[1]]);
  const Value result = q.with(rewriter.builder().attention(queries, keys, values, logits.bias, logits.scale));
  for (const ValueId node : match.nodes) rewriter.builder().merge_layers(result, rewriter.old()[node].layers);
  return result.convert(product.type.format).reshape(product.type.shape);
}

}  // namespace

std::optional<Graph> recognise_attention(const Graph& graph) {
  const std::vector<int32_t> uses = count_uses(graph);
  return Rewriter::run_if_needed(graph, [&](Rewriter& rewriter, ValueId value) -> std::optional<Value> {
    std::optional<Match> match = Matcher(graph, uses).match(value);
    if (!match) return std::nullopt;
    return build(rewriter, std::move(*match));
  });
}

}  // namespace tilecast
