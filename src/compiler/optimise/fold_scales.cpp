#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "compiler/optimise/passes.h"
#include "graph/elements.h"
#include "graph/rewriter.h"

namespace tilecast {
namespace {

// What follows a product, as product * scale + shift with one number for each output channel.
struct Affine {
  std::vector<double> scale;
  std::vector<double> shift;
  ValueList factors;  // the nodes that each stands for
  ValueList addends;
};

// Where the channel axis of the view's operand lies in its result.
std::optional<size_t> follow_axis(const Node& view, const Shape& operand, size_t axis) {
  if (const auto* transpose = as<primitive::Transpose>(view)) return inverse_order(transpose->order)[axis];
  const Shape strides = dense_strides(view.type.shape);
  const int64_t stride = dense_strides(operand)[axis];
  for (size_t other = 0; other < strides.size(); ++other) {
    if (view.type.shape[other] == operand[axis] && strides[other] == stride) return other;
  }
  return std::nullopt;
}

// Empty unless the node is a finite constant that varies along this axis only.
std::optional<std::vector<double>> per_channel(const Node& node, size_t axis) {
  const Constant* constant = constant_of(node);
  if (constant == nullptr || !has_data(*constant)) return std::nullopt;
  Shape shape = compact_shape(*constant);
  shape[axis] = node.type.shape[axis];
  if (element_count(shape) != shape[axis]) return std::nullopt;
  std::vector<double> values = read_floats(leading_part(*constant, shape));
  if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) return std::nullopt;
  return values;
}

class ScaleFolder {
 public:
  explicit ScaleFolder(const Graph& graph) : graph_(graph), only_reader_(graph.nodes.size()) {
    const std::vector<int32_t> uses = count_uses(graph);
    for (size_t at = 0; at < graph.nodes.size(); ++at) {
      if (is_any_of<primitive::Gather>(graph.nodes[at])) {
        if (const Constant* table = constant_of(graph[graph.nodes[at].inputs[0]])) tables_.insert(table->source.get());
      }
      for (const ValueId input : graph.nodes[at].inputs) {
        if (uses[index_of(input)] == 1) only_reader_[index_of(input)] = static_cast<ValueId>(at);
      }
    }
  }

  std::optional<Value> operator()(Rewriter& rewriter, ValueId value) {
    const Node& node = graph_[value];
    if (absorbed_.contains(value)) return rewriter[absorbed_.at(value)];
    const bool is_product = as<primitive::Conv>(node) != nullptr || as<primitive::MatMul>(node) != nullptr;
    if (!is_product || !is_float(node.type.format) || constant_of(graph_[node.inputs[1]]) == nullptr)
      return std::nullopt;
    // An output head that is tied to the embedding would be stored a second time.
    if (tables_.contains(constant_of(graph_[node.inputs[1]])->source.get())) return std::nullopt;
    const Affine affine = follow(value);
    if (affine.factors.empty() && affine.addends.size() < 2) return std::nullopt;
    return rebuild(rewriter, value, affine);
  }

 private:
  // Takes `reader` into the affine map, if it is a constant factor or addend.
  bool absorb(Affine& affine, ValueId reader, ValueId operand, size_t axis) const {
    const Node& node = graph_[reader];
    const bool multiplies = is_arithmetic(node, Arithmetic::Mul);
    const bool subtracts = is_arithmetic(node, Arithmetic::Sub) && node.inputs[0] == operand;
    if (!multiplies && !subtracts && !is_arithmetic(node, Arithmetic::Add)) return false;
    const auto numbers = per_channel(graph_[node.inputs[node.inputs[0] == operand ? 1 : 0]], axis);
    if (!numbers) return false;
    for (size_t channel = 0; channel < numbers->size(); ++channel) {
      const double number = (*numbers)[channel];
      if (multiplies) {
        affine.scale[channel] *= number;
        affine.shift[channel] *= number;
      } else {
        affine.shift[channel] += subtracts ? -number : number;
      }
    }
    (multiplies ? affine.factors : affine.addends).push_back(reader);
    return true;
  }

  Affine follow(ValueId value) const {
    const Shape& shape = graph_[value].type.shape;
    Affine affine{std::vector<double>(shape.back(), 1), std::vector<double>(shape.back(), 0)};
    std::optional<size_t> axis = shape.size() - 1;
    while (axis && only_reader_[index_of(value)]) {
      const ValueId reader = only_reader_[index_of(value)].value();
      if (as<primitive::Transpose>(graph_[reader]) != nullptr || as<primitive::Reshape>(graph_[reader]) != nullptr) {
        axis = follow_axis(graph_[reader], graph_[value].type.shape, *axis);
      } else if (!absorb(affine, reader, value, *axis)) {
        break;
      }
      value = reader;
    }
    return affine;
  }

  std::optional<Value> rebuild(Rewriter& rewriter, ValueId product, const Affine& affine) {
    const Node& node = graph_[product];
    GraphBuilder& builder = rewriter.builder();
    const TensorType channels{node.type.format, {node.type.shape.back()}};
    std::optional<Constant> weights = *constant_of(graph_[node.inputs[1]]);
    if (!affine.factors.empty()) {
      Constant scale = store(working_format(channels.format), channels.shape, affine.scale);
      scale.view = scale.view.broadcast(weights->view.shape);
      weights = scaled(*weights, scale);
      if (!weights) return std::nullopt;
    }
    for (const auto* steps : {&affine.factors, &affine.addends}) {
      for (const ValueId step : *steps) {
        const ValueList& inputs = graph_[step].inputs;
        absorbed_[step] = inputs[constant_of(graph_[inputs[0]]) != nullptr ? 1 : 0];
      }
    }
    ValueList joined = affine.factors;
    joined.push_back(product);
    rewriter.stand_for(joined);
    const Value result(
        builder,
        builder.add(node.primitive, {rewriter[node.inputs[0]], builder.literal(*weights, channels.format)}, node.type));
    if (affine.addends.empty()) return result;
    rewriter.stand_for(affine.addends);
    return result + result.with(builder.floats(channels, affine.shift));
  }

  const Graph& graph_;
  std::vector<std::optional<ValueId>> only_reader_;
  std::set<const Constant::Source*> tables_;
  std::unordered_map<ValueId, ValueId> absorbed_;  // each to its operand that is not constant
};

}  // namespace

std::optional<Graph> fold_scales(const Graph& graph) { return Rewriter::run_if_needed(graph, ScaleFolder(graph)); }

}  // namespace tilecast
