#include "compiler/flow/tiers.h"

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <queue>
#include <set>
#include <span>
#include <vector>

#include "compiler/flow/shrink.h"
#include "compiler/flow/work.h"
#include "graph/control_flow.h"
#include "graph/host_ops.h"
#include "graph/queries.h"
#include "isa/cost.h"
#include "support/counts.h"

namespace tilecast {
namespace {

// Each tier takes as long to compile as the first.
constexpr size_t kMaxTiers = 5;
// A further tier must save this share of the one above it, and this much more than its branch costs.
constexpr double kLeastSavedShare = 0.2;
constexpr double kLeastSavedNs = 10'000;

// The nodes that one branch holds.
struct Region {
  Graph::Size size;
  std::vector<bool> members;
  Shape tiers;  // largest first
  double saved_ns = 0;
};

class Planner {
 public:
  Planner(const Graph& graph, const Target& target)
      : graph_(graph), target_(target), cheap_(find_cheap(graph)), needed_(find_needed(graph, results_of(graph))) {
    // A host op or a loop has one size, so work on either side of it is kept apart.
    for (const Node& node : graph.nodes) {
      int64_t phase = 0;
      for (const ValueId input : node.inputs) phase = std::max(phase, phases_[index_of(input)]);
      phases_.push_back(phase + (is_any_of<primitive::HostOp, primitive::Control>(node) && !can_shrink(node) ? 1 : 0));
    }
  }

  std::vector<Region> regions_of(const Graph::Size& size) const {
    std::vector<bool> others = find_needed(graph_, {size.value});
    others.flip();
    const Shrinker at_bound(graph_, cheap_, others, size.value, size.bound);
    const Shrinker at_least(graph_, cheap_, others, size.value, size.bound >> (kMaxTiers - 1));
    std::map<int64_t, std::vector<bool>> by_phase;
    for (size_t at = 0; at < graph_.nodes.size(); ++at) {
      const auto value = static_cast<ValueId>(at);
      if (!needed_[at] || cheap_[at] || !others[at] || at_least.share(value) == at_bound.share(value)) continue;
      by_phase.try_emplace(phases_[at], graph_.nodes.size()).first->second[at] = true;
    }
    std::vector<Region> regions;
    for (const auto& [phase, shrinking] : by_phase) {
      Region region{size, with_all_between(shrinking), {size.bound}};
      choose_tiers(region);
      if (region.tiers.size() > 1) regions.push_back(std::move(region));
    }
    return regions;
  }

  // The most that tiers could save.
  double work_ns(const Graph::Size& size) const {
    std::set<ValueId> values;
    for (const Graph::LivePart& part : graph_.live_parts) {
      if (part.size == size.value) values.insert(behind_views(graph_, part.value));
    }
    std::vector<bool> touches(graph_.nodes.size());
    for (const ValueId value : values) touches[index_of(value)] = true;
    double total = 0;
    for (size_t at = 0; at < graph_.nodes.size(); ++at) {
      const Node& node = graph_.nodes[at];
      for (const ValueId input : node.inputs) touches[at] = touches[at] || touches[index_of(input)];
      if (touches[at] && needed_[at] && can_shrink(node)) total += time_ns(node, 1);
    }
    return total;
  }

 private:
  std::vector<bool> with_all_between(const std::vector<bool>& chosen) const {
    std::vector<bool> after = chosen;
    ValueList values;
    for (size_t at = 0; at < chosen.size(); ++at) {
      if (chosen[at]) values.push_back(static_cast<ValueId>(at));
      for (const ValueId input : graph_.nodes[at].inputs) after[at] = after[at] || after[index_of(input)];
    }
    const std::vector<bool> before = find_needed(graph_, values);
    for (size_t at = 0; at < chosen.size(); ++at) after[at] = after[at] && before[at] && !cheap_[at];
    return after;
  }

  double time_ns(const Node& node, double share) const {
    const auto* call = as<primitive::HostOp>(node);
    if (call == nullptr) return rough_ns(work_of(graph_, node, share), target_);
    return share * host_ns(target_, {.operations = signature_of(graph_, *call, node.inputs).operations});
  }

  double time_ns(const Region& region, int64_t most) const {
    const Shrinker shrinker(graph_, cheap_, region.members, region.size.value, most);
    double total = 0;
    for (size_t at = 0; at < graph_.nodes.size(); ++at) {
      if (region.members[at]) total += time_ns(graph_.nodes[at], shrinker.share(static_cast<ValueId>(at)));
    }
    return total;
  }

  void choose_tiers(Region& region) const {
    for (double above = time_ns(region, region.size.bound); region.tiers.size() < kMaxTiers && above > kLeastSavedNs;) {
      const int64_t most = ceil_div(region.tiers.back(), 2);
      const double saved = above - time_ns(region, most);
      if (saved < std::max(kLeastSavedNs, kLeastSavedShare * above)) return;
      region.tiers.push_back(most);
      region.saved_ns += saved;
      above -= saved;
    }
  }

  const Graph& graph_;
  const Target& target_;
  std::vector<bool> cheap_;
  std::vector<bool> needed_;
  Shape phases_;
};

// Writes the graph again, with a branch for each region. A *unit* is a region, or a node that is in none.
class Writer {
 public:
  explicit Writer(const Graph& graph)
      : graph_(graph),
        cheap_(find_cheap(graph)),
        needed_(find_needed(graph, results_of(graph))),
        unit_(graph.nodes.size()) {
    for (size_t at = 0; at < graph.nodes.size(); ++at) {
      unit_[at] = at;
      std::set<size_t>& sources = sources_.emplace_back();
      for (const ValueId input : graph.nodes[at].inputs) add_sources(index_of(input), sources);
    }
  }

  // Leaves out a region that shares a node with an earlier one, or that would have to run both before and after it.
  void add(const Region& region) {
    const auto first = static_cast<size_t>(std::ranges::find(region.members, true) - region.members.begin());
    for (size_t at = first; at < unit_.size(); ++at) {
      if (region.members[at] && regions_.contains(unit_[at])) return;
    }
    const std::vector<size_t> before = unit_;
    for (size_t at = first; at < unit_.size(); ++at) {
      if (region.members[at]) unit_[at] = first;
    }
    regions_[first] = &region;
    if (order()) return;
    regions_.erase(first);
    unit_ = before;
  }

  Graph write() {
    for (const Graph::Port& port : graph_.inputs)
      copies_[port.value] = builder_->input(port.name, graph_[port.value].type);
    const std::vector<size_t> units = order().value();
    for (const size_t unit : units) {
      if (regions_.contains(unit)) {
        write_region(*regions_.at(unit));
      } else {
        copy(static_cast<ValueId>(unit));
      }
    }
    for (const Graph::Port& port : graph_.outputs) builder_->output(port.name, copy(port.value));
    Graph result = builder_->finish();
    result.counts = graph_.counts;
    return result;
  }

 private:
  using Reader = std::function<Value(ValueId)>;

  void add_sources(size_t at, std::set<size_t>& sources) const {
    if (cheap_[at]) {
      sources.insert(sources_[at].begin(), sources_[at].end());
    } else {
      sources.insert(at);
    }
  }

  // As near to the graph's own as can be. Empty if there is none.
  std::optional<std::vector<size_t>> order() const {
    std::map<size_t, std::set<size_t>> awaited;
    for (size_t at = 0; at < unit_.size(); ++at) {
      if (!needed_[at] || cheap_[at]) continue;
      std::set<size_t> sources = sources_[at];
      if (regions_.contains(at)) add_sources(index_of(regions_.at(at)->size.value), sources);
      std::set<size_t>& own = awaited[unit_[at]];
      for (const size_t source : sources) {
        if (needed_[source] && unit_[source] != unit_[at]) own.insert(unit_[source]);
      }
    }
    std::map<size_t, std::vector<size_t>> followers;
    std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
    for (const auto& [unit, others] : awaited) {
      if (others.empty()) ready.push(unit);
      for (const size_t other : others) followers[other].push_back(unit);
    }
    std::vector<size_t> units;
    while (!ready.empty()) {
      units.push_back(ready.top());
      ready.pop();
      for (const size_t follower : followers[units.back()]) {
        awaited[follower].erase(units.back());
        if (awaited[follower].empty()) ready.push(follower);
      }
    }
    return units.size() == awaited.size() ? std::optional(units) : std::nullopt;
  }

  Value copy(ValueId value) {
    if (!copies_.contains(value)) {
      Node node = graph_[value];
      for (ValueId& input : node.inputs) input = copy(input);
      builder_->set_layers(node.layers);
      copies_[value] = builder_->add(node.primitive, node.inputs, node.type);
    }
    return {*builder_, copies_.at(value)};
  }

  // The members that something else reads.
  ValueList results_of_region(const Region& region) const {
    std::set<size_t> read;
    for (const Graph::Port& port : graph_.outputs) add_sources(index_of(port.value), read);
    for (size_t at = 0; at < unit_.size(); ++at) {
      if (needed_[at] && !cheap_[at] && !region.members[at]) read.insert(sources_[at].begin(), sources_[at].end());
    }
    ValueList results;
    for (const size_t at : read) {
      if (region.members[at]) results.push_back(static_cast<ValueId>(at));
    }
    return results;
  }

  void write_region(const Region& region) {
    const std::string layer = size_layer(region.size.name, region.size.bound);
    const Value size = copy(region.size.value);
    builder_->set_layer(layer);
    std::vector<Value> fits;
    for (const int64_t most : region.tiers) fits.push_back(size.apply(Arithmetic::LessEqual, real(most)));
    const ValueList results = results_of_region(region);
    const std::vector<Value> wholes = write_tiers(region, results, fits, *builder_, [](const Value& x) { return x; });
    for (size_t at = 0; at < results.size(); ++at) copies_[results[at]] = wholes[at];
  }

  // The largest tier is the last else branch, which is what timing without values takes.
  std::vector<Value> write_tiers(const Region& region, const ValueList& results, std::span<const Value> fits,
                                 GraphBuilder& builder, const std::function<Value(const Value&)>& bring) {
    Shrinker shrinker(graph_, cheap_, region.members, region.size.value, region.tiers[fits.size() - 1]);
    if (fits.size() == 1)
      return shrinker.make(
          builder, [&](ValueId value) { return bring(copy(value)); }, results);
    const std::string layer = size_layer(region.size.name, region.size.bound);
    Body smallest(builder, layer);
    Body larger(builder, layer);
    const std::vector<Value> own = shrinker.make(
        *smallest.builder(), [&](ValueId value) { return smallest.capture(bring(copy(value))); }, results);
    const std::vector<Value> others = write_tiers(region, results, fits.first(fits.size() - 1), *larger.builder(),
                                                  [&](const Value& x) { return larger.capture(bring(x)); });
    const Value condition = bring(fits.back());
    builder.set_layer(layer);
    return branch(condition, smallest, own, larger, others);
  }

  const Graph& graph_;
  std::vector<bool> cheap_;
  std::vector<bool> needed_;
  std::vector<std::set<size_t>> sources_;  // what each node reads, behind any cheap nodes
  std::vector<size_t> unit_;               // by node: its own number, or its region's first member's
  std::map<size_t, const Region*> regions_;
  std::shared_ptr<GraphBuilder> builder_ = std::make_shared<GraphBuilder>(graph_.layer_names);
  std::map<ValueId, ValueId> copies_;
};

std::optional<Graph> split_own_nodes(const Graph& graph, const Target& target) {
  if (graph.live_parts.empty()) return std::nullopt;
  const Planner planner(graph, target);
  std::vector<Region> regions;
  for (const Graph::Size& size : graph.sizes) {
    if (planner.work_ns(size) < kLeastSavedNs) continue;
    for (Region& region : planner.regions_of(size)) regions.push_back(std::move(region));
  }
  if (regions.empty()) return std::nullopt;
  std::ranges::stable_sort(regions, std::greater<>(), &Region::saved_ns);
  Writer writer(graph);
  for (const Region& region : regions) writer.add(region);
  return writer.write();
}

// The nodes of one branch or loop go on sharing their bodies.
std::optional<Graph> split_bodies(const Graph& graph, const Target& target) {
  std::optional<Graph> result;
  std::map<const Graph*, std::shared_ptr<const Graph>> split;
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    const auto* control = as<primitive::Control>(graph.nodes[at]);
    if (control == nullptr || control->nesting + static_cast<int64_t>(kMaxTiers) > kMaxFlowNesting / 2) continue;
    for (size_t which = 0; which < control->bodies.size(); ++which) {
      const auto [body, is_new] = split.try_emplace(control->bodies[which].get());
      if (std::optional<Graph> made = is_new ? split_into_tiers(*body->first, target) : std::nullopt) {
        body->second = std::make_shared<const Graph>(std::move(*made));
      }
      if (!body->second) continue;
      if (!result) result = graph;
      std::get<primitive::Control>(result->nodes[at].primitive).bodies[which] = body->second;
    }
  }
  return result;
}

}  // namespace

std::optional<Graph> split_into_tiers(const Graph& graph, const Target& target) {
  const std::optional<Graph> inside = split_bodies(graph, target);
  const std::optional<Graph> own = split_own_nodes(inside ? *inside : graph, target);
  return own ? own : inside;
}

}  // namespace tilecast
