// The search looks only at *marks*: the weights of products, and the states, in the order of their first use. Entries
// that differ in their activations have the same marks, and so are cut at the same layers.
#include "compiler/flow/sections.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "graph/queries.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

// A barrier loses what would have been fetched during one layer's last exchange, and a few microseconds. So a section
// has this many periods, or down to two if that would be more to plan than so many marks on one chiplet.
constexpr size_t kLeastPeriods = 6;
constexpr size_t kAmpleMarks = 900;
constexpr double kLeastSectionNs = 500'000;
constexpr size_t kLongestPeriod = 512;
constexpr double kNever = 1e18;

struct Mark {
  size_t reader = 0;
  size_t kind = 0;  // equal for marks of one type
  double weight_bytes = 0;
};

struct Repetition {
  size_t first = 0;
  size_t period = 1;
  size_t periods = 0;
};

bool is_product(const Node& node) {
  return is_any_of<primitive::MatMul, primitive::Conv, primitive::GroupedMatMul>(node);
}

std::vector<Mark> find_marks(const Graph& graph, const std::vector<bool>& remade) {
  std::vector<Mark> marks;
  std::map<std::pair<bool, Shape>, size_t> kinds;
  std::vector<bool> is_marked(graph.nodes.size());
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    for (size_t operand = 0; operand < node.inputs.size() && !is_view(node); ++operand) {
      const ValueId source = behind_views(graph, node.inputs[operand]);
      const bool is_state = is_any_of<primitive::State>(graph[source]);
      const bool is_weights = is_product(node) && operand == 1 && remade[index_of(source)];
      if ((!is_state && !is_weights) || is_marked[index_of(source)]) continue;
      is_marked[index_of(source)] = true;
      const Shape& shape = graph[source].type.shape;
      const size_t kind = kinds.try_emplace({is_state, shape}, kinds.size()).first->second;
      marks.push_back({at, kind, is_state ? 0 : real(element_count(shape) * size_bytes(Format::F16))});
    }
  }
  return marks;
}

// Of those around the middle mark, the one that covers the most.
Repetition longest_repetition(const std::vector<Mark>& marks) {
  Repetition best;
  const size_t middle = marks.size() / 2;
  for (size_t period = 1; period <= std::min(kLongestPeriod, marks.size() / 4); ++period) {
    const auto repeats = [&](size_t at) { return marks[at].kind == marks[at + period].kind; };
    size_t first = middle;
    size_t end = middle;
    while (first > 0 && repeats(first - 1)) --first;
    while (end + period < marks.size() && repeats(end)) ++end;
    const size_t periods = (end - first) / period + 1;
    if (periods > 1 && periods * period > best.periods * best.period) best = {first, period, periods};
  }
  return best;
}

// For a cut before each node, the elements that would have to be handed over.
std::vector<double> crossing_elements(const Graph& graph, const std::vector<bool>& remade) {
  std::vector<std::pair<size_t, size_t>> reads(graph.nodes.size(), {graph.nodes.size(), 0});
  const auto note_read = [&](ValueId value, size_t reader) {
    auto& [first, last] = reads[index_of(behind_views(graph, value))];
    first = std::min(first, reader);
    last = std::max(last, reader);
  };
  std::vector<bool> is_updated(graph.nodes.size());
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const Node& node = graph.nodes[at];
    if (is_view(node)) continue;
    for (const ValueId input : node.inputs) note_read(input, at);
    if (is_any_of<primitive::Update>(node)) is_updated[index_of(node.inputs[0])] = true;
  }
  for (const Graph::Port& port : graph.outputs) note_read(port.value, graph.nodes.size() - 1);

  std::vector<int64_t> elements(graph.nodes.size() + 1);
  std::vector<int64_t> open_states(graph.nodes.size() + 1);
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const auto [first, last] = reads[at];
    if (last == 0 || remade[at]) continue;
    if (is_updated[at]) {
      ++open_states[first + 1];
      --open_states[last + 1];
    } else if (!is_any_of<primitive::State>(graph.nodes[at])) {
      elements[at + 1] += element_count(graph.nodes[at].type.shape);
      elements[last + 1] -= element_count(graph.nodes[at].type.shape);
    }
  }
  std::partial_sum(elements.begin(), elements.end(), elements.begin());
  std::partial_sum(open_states.begin(), open_states.end(), open_states.begin());
  std::vector<double> crossing(graph.nodes.size());
  for (size_t at = 0; at < crossing.size(); ++at) crossing[at] = open_states[at] > 0 ? kNever : real(elements[at]);
  return crossing;
}

// The periods in a section that leave the fewest to plan: one section's, and those left over.
size_t periods_per_section(size_t periods, size_t least) {
  size_t best = least;
  for (size_t each = least; each < 2 * least && 2 * each <= periods; ++each) {
    if (each + periods % each < best + periods % best) best = each;
  }
  return best;
}

}  // namespace

std::vector<bool> find_remade(const Graph& graph) {
  std::vector<bool> remade(graph.nodes.size());
  for (size_t at = 0; at < remade.size(); ++at) {
    const Node& node = graph.nodes[at];
    remade[at] = !is_product(node) && !is_any_of<primitive::State, primitive::Attention>(node) &&
                 std::ranges::all_of(node.inputs, [&](ValueId input) { return remade[index_of(input)]; });
  }
  return remade;
}

std::vector<size_t> find_cuts(const Graph& graph, const Target& target, int32_t devices) {
  const auto chiplets = static_cast<size_t>(target.chiplets * devices);
  const double dram_bytes_per_ns = bytes_per_ns(target, LinkKind::Dram) * real(target.chiplets * devices);
  const std::vector<bool> remade = find_remade(graph);
  const std::vector<Mark> marks = find_marks(graph, remade);
  const auto [first, period, periods] = longest_repetition(marks);
  double period_ns = 0;
  for (size_t at = 0; periods > 0 && at < period; ++at) period_ns += marks[first + at].weight_bytes / dram_bytes_per_ns;
  if (period_ns * real(static_cast<int64_t>(periods)) < 2 * kLeastSectionNs) return {};

  // Cuts fall inside periods, so the sections have one fewer among them.
  const size_t usable = periods - 1;
  const size_t least = std::max(std::clamp<size_t>(kAmpleMarks / (period * chiplets), 2, kLeastPeriods),
                                static_cast<size_t>(kLeastSectionNs / period_ns) + 1);
  if (usable < 2 * least) return {};
  const size_t step = periods_per_section(usable, least);
  const std::vector<double> crossing = crossing_elements(graph, remade);
  std::vector<size_t> cuts;
  for (size_t at = 0; at <= usable; at += step) {
    const size_t mark = first + at * period;
    const auto begin = crossing.begin() + static_cast<int64_t>(marks[mark].reader) + 1;
    const auto end = crossing.begin() + static_cast<int64_t>(marks[mark + period - 1].reader) + 1;
    const auto narrowest = std::min_element(begin - 1, end);
    if (*narrowest == kNever) return {};
    cuts.push_back(narrowest - crossing.begin());
  }
  return cuts;
}

}  // namespace tilecast
