#include "compiler/ir/precise_values.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "graph/queries.h"
#include "graph/rewriter.h"
#include "support/scalar_arithmetic.h"

namespace tilecast {
namespace {

using enum Arithmetic;
using Origin = PreciseValues::Origin;
using Need = PreciseValues::Need;
using Traits = PreciseValues::Traits;
using StateTraits = std::map<std::string, Traits>;

// The homogeneous coordinates of a point in space.
constexpr int64_t kMostCoordinates = 4;
// Only a mask is multiplied by a number below this.
constexpr double kMaskingFactor = -1000;

template <typename Level>
void raise(Level& level, Level least) {
  level = std::max(level, least);
}

// Wherever it runs.
std::optional<Arithmetic> arithmetic_of(const Node& node) {
  if (const auto* elementwise = as<primitive::Elementwise>(node)) return elementwise->op;
  const auto* call = as<primitive::HostOp>(node);
  if (call == nullptr || call->name != "elementwise") return std::nullopt;
  return static_cast<Arithmetic>(static_cast<int>(call->attributes[0]));
}

bool is_product(const Node& node) {
  return is_any_of<primitive::MatMul, primitive::GroupedMatMul, primitive::Conv>(node);
}
bool is_attention(const Node& node) { return is_any_of<primitive::Attention, primitive::PagedAttention>(node); }
bool is_byte(const Node& node) { return size_bytes(node.type.format) == 1; }

bool is_bias(const Node& node, size_t operand) {
  using enum primitive::PagedAttention::Operand;
  return is_attention(node) && (operand == Bias || operand == Optional);
}

const std::string& name_of_state(const Node& state) { return as<primitive::State>(state)->name; }

Traits traits_of(const Node& state, const StateTraits& states) {
  const auto found = states.find(name_of_state(state));
  return found == states.end() ? Traits{} : found->second;
}

Need need_of_host_op(const std::string& name, size_t operand) {
  if (name == "grid_sample" || name == "roi_align") return operand == 1 ? Need::Coordinate : Need::None;
  if (name == "non_max_suppression") return operand == 0 ? Need::Coordinate : Need::Step;
  return name == "top_k" || name == "unique" ? Need::Step : Need::None;
}

// The traits of one graph's values. Every rule only ever raises a trait, so repeating them over a loop comes to an end.
class Study {
 public:
  Study(const Graph& graph, const StateTraits& states) : graph_(graph), traits_(graph.nodes.size()) {
    for (size_t at = 0; at < graph.nodes.size(); ++at) {
      const Node& node = graph.nodes[at];
      if (is_any_of<primitive::State>(node)) traits_[at] = traits_of(node, states);
      if (is_any_of<primitive::Update>(node)) traits_[at] = traits_of(graph[node.inputs[0]], states);
      pass_forward(node, traits_[at]);
    }
    for (const Graph::Port& port : graph.outputs) {
      if (of(port.value).origin != Origin::Other) raise(of(port.value).need, Need::Step);
    }
    for (size_t at = graph.nodes.size(); at-- > 0;) pass_backward(graph.nodes[at], traits_[at]);
  }

  const Traits& operator[](ValueId value) const { return traits_[index_of(value)]; }

 private:
  Traits& of(ValueId value) { return traits_[index_of(value)]; }
  bool is_constant(ValueId value) const { return constant_of(graph_[value]) != nullptr; }
  bool reads_features(const Node& node) const {
    return std::ranges::any_of(node.inputs, [&](ValueId input) { return (*this)[input].is_feature; });
  }

  bool is_layer(const Node& node) const {
    if (!is_product(node)) return is_attention(node);
    const Shape& weights = graph_[node.inputs[1]].type.shape;
    const bool is_conv = as<primitive::Conv>(node) != nullptr;
    const int64_t terms = is_conv ? element_count(weights) / weights.back() : weights[weights.size() - 2];
    return terms > kMostCoordinates || is_byte(graph_[node.inputs[0]]);
  }

  bool is_embedding(const Node& node) const {
    const auto* gather = as<primitive::Gather>(node);
    if (gather == nullptr || !is_float(node.type.format) || !is_constant(node.inputs[0])) return false;
    const Shape& table = graph_[node.inputs[0]].type.shape;
    return element_count(table) > kMostCoordinates * table[gather->axis];
  }

  // 1 - x, or x times a large negative number.
  bool treats_as_mask(const Node& node) const {
    const auto masks = [&](ValueId input) { return uniform_value(graph_[input]).value_or(0) <= kMaskingFactor; };
    if (arithmetic_of(node) == Sub) return uniform_value(graph_[node.inputs[0]]) == 1;
    return arithmetic_of(node) == Mul && std::ranges::any_of(node.inputs, masks);
  }

  // Bytes are codes or pixels, and remain so while they are widened, centred and multiplied by weights.
  Origin origin_of_integers(const Node& node) const {
    if (is_byte(node)) return Origin::Other;
    // What a zero point added to a layer's sums.
    if (arithmetic_of(node) == Sub && (*this)[node.inputs[0]].is_feature) return (*this)[node.inputs[0]].origin;
    const bool passes_on =
        is_view(node) || is_product(node) || arithmetic_of(node) == Convert || arithmetic_of(node) == Sub;
    const auto is_code = [&](ValueId input) {
      return is_constant(input) || (!is_float(graph_[input].type.format) && (*this)[input].origin == Origin::Other);
    };
    return passes_on && std::ranges::all_of(node.inputs, is_code) ? Origin::Other : Origin::Count;
  }

  Origin origin_of_floats(const Node& node) const {
    const std::optional<Arithmetic> op = arithmetic_of(node);
    if (is_layer(node)) return is_product(node) && reads_whole_numbers(node) ? Origin::Count : Origin::Other;
    if (op && info_of(*op).special && op != Div && op != Rem) return Origin::Other;
    const bool scales = op == Mul || op == Div || is_product(node);
    Origin origin = Origin::Other;
    for (const ValueId input : node.inputs) {
      if (op != Convert && !is_float(graph_[input].type.format)) continue;
      raise(origin, (*this)[input].origin);
      // Data that is weighted by a mask, or divided by a count, is still data.
      const bool is_factor = is_constant(input) || element_count(graph_[behind_views(graph_, input)].type.shape) == 1;
      if (scales && !is_factor && (*this)[input].origin == Origin::Other) return Origin::Other;
    }
    return origin == Origin::Count && treats_as_mask(node) ? Origin::Mask : origin;
  }

  void pass_forward(const Node& node, Traits& traits) const {
    if (node.inputs.empty()) {
      if (!is_float(node.type.format) && !is_byte(node)) traits.origin = Origin::Count;
      return;
    }
    const std::optional<Arithmetic> op = arithmetic_of(node);
    traits.is_feature = is_layer(node) || is_embedding(node) || op == Sin || op == Cos || reads_features(node);
    traits.origin = is_float(node.type.format) ? origin_of_floats(node) : origin_of_integers(node);
  }

  // Rounding keeps NaN and the infinities apart from numbers. It keeps a sign too, unless that is a difference's.
  bool is_safe_comparison(const Node& node) const {
    const auto is_landmark = [&](size_t operand) {
      const std::optional<Arithmetic> op = arithmetic_of(graph_[behind_views(graph_, node.inputs[1 - operand])]);
      const double number = uniform_value(graph_[node.inputs[operand]]).value_or(1);
      return std::isinf(number) || (number == 0 && op != Add && op != Sub);
    };
    return node.inputs[0] == node.inputs[1] || is_landmark(0) || is_landmark(1);
  }

  // What a node asks of an operand, whatever is asked of its own result.
  Need own_need(const Node& node, const Traits& traits, size_t operand) const {
    const std::optional<Arithmetic> op = arithmetic_of(node);
    if (op == Sin || op == Cos || op == Rem) return Need::Angle;
    if (op == Convert && !is_float(node.type.format) && !is_byte(node)) return Need::Coordinate;
    // Rounding on the way to a layer is quantisation, which adds more noise than 16 bits do.
    const bool rounds =
        op == Round || (op == Convert && !is_float(node.type.format) && node.type.format != Format::Bool);
    if (rounds) return traits.feeds_layer ? Need::None : Need::Step;
    if (op == Floor || (op && is_comparison(*op) && !is_safe_comparison(node))) return Need::Step;
    if (const auto* call = as<primitive::HostOp>(node); call != nullptr && !op) {
      return need_of_host_op(call->name, operand);
    }
    if (is_product(node)) return reads_whole_numbers(node) ? Need::Step : Need::None;
    const bool computes = op && !treats_as_mask(node) && (traits.origin == Origin::Count || op == Exp || op == Div);
    const bool is_count = (*this)[node.inputs[operand]].origin == Origin::Count;
    return is_count && (computes || is_bias(node, operand)) ? Need::Step : Need::None;
  }

  bool reads_whole_numbers(const Node& product) const {
    return !reads_features(product) && std::ranges::any_of(product.inputs, [&](ValueId input) {
      return (*this)[input].origin == Origin::Count && arithmetic_of(graph_[behind_views(graph_, input)]) == Convert;
    });
  }

  // Whether an operand goes on as data, as opposed to choosing or weighting other data.
  static bool carries(const Node& node, size_t operand) {
    if (const std::optional<Arithmetic> op = arithmetic_of(node)) {
      return op != Sin && op != Cos && op != Exp && !is_comparison(*op) && node.type.format != Format::Bool;
    }
    if (const auto* call = as<primitive::HostOp>(node)) return need_of_host_op(call->name, operand) == Need::None;
    return !is_bias(node, operand) && !(is_any_of<primitive::Gather, primitive::Scatter>(node) && operand == 1);
  }

  // All of a value's readers come before it here.
  void pass_backward(const Node& node, Traits& traits) {
    const bool is_activation = traits.is_feature && traits.feeds_layer;
    if (!is_float(node.type.format) || (is_activation && traits.need < Need::Coordinate)) traits.need = Need::None;
    const bool is_first_layer = is_product(node) && !reads_features(node);
    const bool passes_on = !is_layer(node) || (is_first_layer && traits.need >= Need::Angle);
    for (size_t at = 0; at < node.inputs.size(); ++at) {
      Traits& input = of(node.inputs[at]);
      input.feeds_layer |= carries(node, at) && (is_layer(node) || traits.feeds_layer);
      raise(input.need, std::max(own_need(node, traits, at), passes_on ? traits.need : Need::None));
    }
  }

  const Graph& graph_;
  std::vector<Traits> traits_;
};

// Raises these traits of each state to what the graphs say of it, until none has more to say.
template <typename... Members>
void settle(std::span<const Graph* const> graphs, StateTraits& states, Members... members) {
  for (StateTraits before; before != states;) {
    before = states;
    for (const Graph* graph : graphs) {
      const Study study(*graph, states);
      for (size_t at = 0; at < graph->nodes.size(); ++at) {
        const Node& node = graph->nodes[at];
        if (!is_any_of<primitive::State, primitive::Update>(node)) continue;
        Traits& state = states[name_of_state(node.inputs.empty() ? node : (*graph)[node.inputs[0]])];
        (raise(state.*members, study[static_cast<ValueId>(at)].*members), ...);
      }
    }
  }
}

}  // namespace

PreciseValues::PreciseValues(std::span<const Graph* const> graphs) {
  for (const Graph* graph : graphs) {
    for (const Node& node : graph->nodes) {
      const auto* state = as<primitive::State>(node);
      if (state == nullptr) continue;
      // A lone number is a counter or a clock as often as not, and costs nothing to keep.
      const bool is_kept = state->storage ? state->storage == Format::F32 : element_count(node.type.shape) == 1;
      states_[state->name].need = is_kept ? Need::Step : Need::None;
    }
  }
  // Each depends on those before.
  settle(graphs, states_, &Traits::origin, &Traits::is_feature);
  const std::vector<const Graph*> backwards(graphs.rbegin(), graphs.rend());
  settle(backwards, states_, &Traits::feeds_layer);
  settle(backwards, states_, &Traits::need);
}

std::vector<bool> PreciseValues::find(const Graph& graph) const {
  const Study study(graph, states_);
  std::vector<bool> is_precise(graph.nodes.size());
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    Traits traits = study[static_cast<ValueId>(at)];
    if (is_any_of<primitive::State>(node)) traits = traits_of(node, states_);
    is_precise[at] = traits.need != Need::None;
  }
  return is_precise;
}

bool multiplies_precisely(const Node& node, const std::vector<bool>& is_precise) {
  return is_product(node) && std::ranges::all_of(node.inputs, [&](ValueId in) { return is_precise[index_of(in)]; });
}

}  // namespace tilecast
