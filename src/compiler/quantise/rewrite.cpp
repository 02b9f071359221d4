#include "compiler/quantise/rewrite.h"

#include <algorithm>

#include "graph/elements.h"
#include "graph/rewriter.h"

namespace tilecast {
namespace {

using enum Arithmetic;

constexpr int kMostRescaledNodes = 8;  // along one path
constexpr int64_t kMostRescaledElements = 1 << 16;

// The constant times a number, stored in fp32 whatever the precision.
Value exact_literal(GraphBuilder& builder, const Constant& constant, double factor, Format format) {
  const Shape shape = compact_shape(constant);
  Constant result = dense_constant(Format::F32, shape, {});
  if (has_data(constant)) {
    std::vector<double> values = read_floats(leading_part(constant, shape));
    for (double& value : values) value *= factor;
    result = store(Format::F32, shape, values);
  }
  Constant::Source source = *result.source;
  source.keeps_format = true;
  return {builder, builder.literal({std::make_shared<const Constant::Source>(std::move(source)),
                                    result.view.broadcast(constant.view.shape)},
                                   format)};
}

bool is_small(const Constant* constant) {
  return constant != nullptr && element_count(compact_shape(*constant)) <= kMostRescaledElements;
}

Constant number(double value) { return store(Format::F32, {}, std::vector{value}); }

// A node's work, on another operand that may have another format.
Value redo(const Node& node, const Value& operand) {
  return operand.with(operand.builder().add(node.primitive, {operand}, {operand.format(), node.type.shape}));
}

// A convolution's activations are stored once, as codes, for the residual too. Elsewhere what a product reads often has
// outliers, and only the product gets codes.
std::vector<bool> find_values_stored_only_as_codes(const Graph& graph, const std::vector<bool>& is_precise) {
  std::vector<bool> follows_conv(graph.nodes.size());
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    const bool passes_on =
        is_view(node) || as<primitive::Elementwise>(node) != nullptr || as<primitive::Pool>(node) != nullptr;
    follows_conv[at] = as<primitive::Conv>(node) != nullptr ||
                       (passes_on && !is_arithmetic(node, Sub) &&
                        std::ranges::any_of(node.inputs, [&](ValueId input) { return follows_conv[index_of(input)]; }));
  }
  for (const Graph::Port& port : graph.outputs) follows_conv[index_of(port.value)] = false;
  for (size_t at = 0; at < graph.nodes.size(); ++at) follows_conv[at] = follows_conv[at] && !is_precise[at];
  return follows_conv;
}

class QuantisingRule {
 public:
  QuantisingRule(const Graph& graph, const QuantisationPlan& plan)
      : graph_(graph),
        plan_(plan),
        uses_(count_uses(graph)),
        only_codes_(find_values_stored_only_as_codes(graph, plan.is_precise)) {
    for (const auto& [value, choice] : plan.choices) {
      if (!choice.reads_codes || choice.product.own_coding) continue;
      for (ValueId on_path = graph[value].inputs[0];; on_path = graph[on_path].inputs[0]) {
        path_scales_[on_path] = plan.scales.at(choice.product.source);
        if (on_path == choice.product.source) break;
      }
    }
  }

  std::optional<Value> operator()(Rewriter& rewriter, ValueId value) {
    const auto choice = plan_.choices.find(value);
    const Value plain = choice != plan_.choices.end() ? multiply(rewriter, choice->second) : copy(rewriter, value);
    if (!path_scales_.contains(value)) return plain;
    plain_.emplace(value, plain);
    const Value codes = calibrated_codes(rewriter, value);
    if (!only_codes_[index_of(value)]) return plain;
    return restore(
        restored_.insert_or_assign(value, Restored{codes, number(path_scales_.at(value)), true}).first->second,
        graph_[value].type.format, 1);
  }

 private:
  // A float value as narrow or unscaled numbers, and their scales.
  struct Restored {
    Value raw;
    Constant scales;
    bool is_stored = false;  // so any number of readers can restore it in their own way
  };

  static Value restore(const Restored& restored, Format format, double factor) {
    return restored.raw.convert(format) * exact_literal(restored.raw.builder(), restored.scales, factor, format);
  }

  // The bias of a product of codes stays in fp32: rounded to 16 bits, it would change some of the next codes.
  Value copy(Rewriter& rewriter, ValueId value) {
    const Node& node = graph_[value];
    if (!is_arithmetic(node, Add) || !is_float(node.type.format)) return rewriter.copy(value);
    for (const size_t side : {0, 1}) {
      const auto choice = plan_.choices.find(behind_views(graph_, node.inputs[side]));
      const Constant* bias = constant_of(graph_[node.inputs[1 - side]]);
      if (choice == plan_.choices.end() || !choice->second.reads_codes || !is_small(bias)) continue;
      return rewriter[node.inputs[side]] + exact_literal(rewriter.builder(), *bias, 1, node.type.format);
    }
    return rewriter.copy(value);
  }

  // The value times a positive factor, which goes into the scales and biases that make it wherever it can.
  Value times(Rewriter& rewriter, ValueId value, double factor, int nodes_left, bool is_sole_reader) {
    const Node& node = graph_[value];
    GraphBuilder& builder = rewriter.builder();
    const Constant* constant = constant_of(node);
    if (is_small(constant)) {
      return exact_literal(builder, *constant, factor, node.type.format);
    }
    if (const auto found = restored_.find(value);
        found != restored_.end() && (is_sole_reader || found->second.is_stored)) {
      if (!found->second.is_stored) builder.set_layers(node.layers);
      return restore(found->second, node.type.format, factor);
    }
    const bool commutes = as<primitive::Reshape>(node) != nullptr || as<primitive::Transpose>(node) != nullptr ||
                          is_arithmetic(node, Add) || is_arithmetic(node, Max) || is_arithmetic(node, Min);
    if (!commutes || !is_sole_reader || nodes_left == 0) {
      const auto found = plain_.find(value);
      return (found != plain_.end() ? found->second : rewriter[value]) *
             exact_literal(builder, number(factor), 1, node.type.format);
    }
    ValueList operands;
    for (const ValueId input : node.inputs) {
      builder.set_layers(node.layers);
      operands.push_back(times(rewriter, input, factor, nodes_left - 1, uses_[index_of(input)] == 1));
    }
    builder.set_layers(node.layers);
    return {builder, builder.add(node.primitive, std::move(operands), node.type)};
  }

  Value calibrated_codes(Rewriter& rewriter, ValueId value) {
    if (const auto known = codes_.find(value); known != codes_.end()) return known->second;
    const Node& node = graph_[value];
    if (!plan_.scales.contains(value)) {
      return codes_.emplace(value, redo(node, calibrated_codes(rewriter, node.inputs[0]))).first->second;
    }
    const bool is_sole_reader = only_codes_[index_of(value)] || uses_[index_of(value)] == 1;
    const Value steps = times(rewriter, value, 1 / plan_.scales.at(value), kMostRescaledNodes, is_sole_reader);
    const Value codes = (is_float(plan_.activations) ? steps : steps.apply(Round)).convert(plan_.activations);
    return codes_.emplace(value, codes).first->second;
  }

  Value own_codes(Rewriter& rewriter, const Product& product, ValueId value) {
    if (value == product.source) return rewriter[product.own_coding->codes];
    if (const auto known = codes_.find(value); known != codes_.end()) return known->second;
    return codes_.emplace(value, redo(graph_[value], own_codes(rewriter, product, graph_[value].inputs[0])))
        .first->second;
  }

  static Value weights_for(GraphBuilder& builder, const QuantisedWeights& weights, const TensorType& wanted) {
    const auto literal = [&](const Constant& constant, Format format) {
      Shape shape = wanted.shape;
      shape[shape.size() - 2] = constant.view.shape[shape.size() - 2];
      return builder.literal(with_view(constant, [&](const View& view) { return view.broadcast(shape); }), format);
    };
    const ValueId codes = literal(weights.codes, weights.codes.source->format);
    if (!is_packed(weights)) return {builder, codes};
    ValueList operands = {codes, literal(weights.scales, wanted.format)};
    if (weights.zero_points) operands.push_back(literal(*weights.zero_points, Format::I8));
    return {builder, builder.add(primitive::Unpack{}, std::move(operands), wanted)};
  }

  static bool is_packed(const QuantisedWeights& weights) { return weights.codes.source->format == Format::U8; }

  // A convolution pads with zeros, which among codes are the zero point.
  static Value pad_with(double zero_point, const Value& codes, const Shape& weights, const Shape& result,
                        SlidingWindow& window) {
    Shape before(codes.rank(), 0);
    Shape after = before;
    for (size_t axis = 0; axis < window.strides.size(); ++axis) {
      const int64_t reach =
          (result[axis + 1] - 1) * window.strides[axis] + (weights[axis] - 1) * window.dilations[axis] + 1;
      before[axis + 1] = std::exchange(window.pads_before[axis], 0);
      after[axis + 1] = std::max<int64_t>(reach - before[axis + 1] - codes.shape()[axis + 1], 0);
    }
    return codes.with(codes.builder().pad(codes, before, after, zero_point));
  }

  // Only the product itself knows whose scales a row takes.
  Value multiply_by_experts(Rewriter& rewriter, const QuantisationPlan::Choice& choice, const Value& input,
                            const Value& weights, double input_scale) const {
    const Node& node = graph_[choice.product.value];
    GraphBuilder& builder = rewriter.builder();
    primitive::GroupedMatMul grouped = *as<primitive::GroupedMatMul>(node);
    grouped.is_scaled = !is_packed(choice.weights);
    ValueList operands = {input, weights, rewriter[node.inputs[2]]};
    if (grouped.is_scaled)
      operands.push_back(exact_literal(builder, choice.weights.scales, input_scale, node.type.format));
    if (grouped.is_biased) operands.push_back(rewriter[node.inputs.back()]);
    return {builder, builder.add(grouped, std::move(operands), node.type)};
  }

  Value multiply(Rewriter& rewriter, const QuantisationPlan::Choice& choice) {
    const Product& product = choice.product;
    const Node& node = graph_[product.value];
    GraphBuilder& builder = rewriter.builder();
    Coding coding;
    Value input = rewriter[node.inputs[0]];
    if (choice.reads_codes) {
      coding = product.own_coding ? *product.own_coding : Coding{.scale = plan_.scales.at(product.source)};
      input = product.own_coding ? own_codes(rewriter, product, node.inputs[0])
                                 : calibrated_codes(rewriter, node.inputs[0]);
      builder.set_layers(node.layers);
    }
    const Value weights = weights_for(builder, choice.weights, graph_[node.inputs[1]].type);
    if (product.is_by_expert) return multiply_by_experts(rewriter, choice, input, weights, coding.scale);
    Primitive primitive = node.primitive;
    if (auto* conv = std::get_if<primitive::Conv>(&primitive); conv != nullptr && coding.zero_point != 0) {
      input = pad_with(coding.zero_point, input, weights.shape(), node.type.shape, conv->window);
    }
    const Format format = node.type.format;
    Value sums(builder, builder.add(primitive, {input, weights},
                                    {is_float(input.format()) ? format : Format::I32, node.type.shape}));
    if (is_packed(choice.weights)) return sums;
    if (coding.zero_point != 0) {
      const Constant& totals = choice.weights.sums;
      sums = sums.convert(format) - (is_float(format) ? exact_literal(builder, totals, coding.zero_point, format)
                                                      : sums.with(builder.literal(totals, format)) * coding.zero_point);
    }
    if (!is_float(format)) return sums;
    const Constant scales =
        *constant_of(builder.node(exact_literal(builder, choice.weights.scales, coding.scale, format)));
    return restore(restored_.emplace(product.value, Restored{sums, scales}).first->second, format, 1);
  }

  const Graph& graph_;
  const QuantisationPlan& plan_;
  std::vector<int32_t> uses_;
  std::vector<bool> only_codes_;
  // All by old value.
  std::map<ValueId, double> path_scales_;  // from each source to the products that read it
  std::map<ValueId, Value> plain_;
  std::map<ValueId, Value> codes_;
  std::map<ValueId, Restored> restored_;
};

}  // namespace

Graph apply_quantisation(const Graph& graph, const QuantisationPlan& plan) {
  return Rewriter::run(graph, QuantisingRule(graph, plan));
}

}  // namespace tilecast
