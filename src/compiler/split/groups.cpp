#include "compiler/split/groups.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "compiler/split/group_options.h"
#include "compute_library/tile_cost.h"

namespace tilecast {
namespace {

constexpr size_t kMostResidencies = 6;

// Positions count the chiplet's ops.
class GroupPlanner {
 public:
  GroupPlanner(const OpGraph& graph, const ChipletOps& chiplet, const GroupingLimits& limits, ComputeLibrary& library)
      : graph_(graph),
        ops_(chiplet.ops),
        limits_(limits),
        target_(library.target()),
        options_(graph, chiplet, limits.shared_bytes, library),
        born_(ops_.size()) {
    for (const auto& [tensor, life] : options_.lives()) born_[life.first].push_back(tensor);
  }

  std::vector<Group> run(Chooser& chooser, std::vector<bool>& resident) {
    Residency residency = admit_up_to(limits_.residents ? limits_.shared_bytes : 0);
    std::vector<Span> spans;
    if (limits_.residents && limits_.passes && is_ever_overfull(residency)) {
      std::tie(residency, spans) = cheapest_spans();
    } else {
      for (size_t position = 0; position < ops_.size(); ++position) spans.push_back({position, position});
    }
    spans = with_given_groups(spans, residency, chooser);
    evict(spans, residency);
    for (const auto& [tensor, life] : options_.lives()) resident[index_of(tensor)] = residency.holds(life);
    return groups_of(spans, residency);
  }

 private:
  // Which tensors live in shared memory, unless they are inside a group.
  struct Residency {
    int64_t most_bytes = 0;
    std::set<const TensorLife*> evicted;
    std::vector<int64_t> entering;  // the resident bytes that are alive just before each position

    bool holds(const TensorLife& life) const {
      return !life.needs_dram && life.bytes <= most_bytes && !evicted.contains(&life);
    }
  };
  struct Span {
    size_t first = 0;
    size_t last = 0;
    Shape band;
    int64_t band_bytes = 0;  // the most that a pass holds at once
  };

  const Op& op_at(size_t position) const { return options_.op_at(position); }
  const TensorLife& life_of(TensorId tensor) const { return options_.lives().at(tensor); }

  Residency admit_up_to(int64_t most_bytes) const {
    Residency residency{.most_bytes = most_bytes};
    count_residents(residency);
    return residency;
  }

  void count_residents(Residency& residency) const {
    std::vector<int64_t>& entering = residency.entering;
    entering.assign(ops_.size() + 1, 0);
    for (const auto& [tensor, life] : options_.lives()) {
      if (!residency.holds(life)) continue;
      entering[life.first + 1] += life.bytes;
      entering[life.last + 1] -= life.bytes;
    }
    for (size_t position = 1; position < entering.size(); ++position) entering[position] += entering[position - 1];
  }

  // Each admits the tensors up to the size of one that the model has, so more room only adds to the choices.
  std::vector<Residency> residencies() const {
    std::set<int64_t, std::greater<>> sizes = {0};
    for (const auto& [tensor, life] : options_.lives()) {
      if (!life.needs_dram && life.bytes <= limits_.shared_bytes) sizes.insert(life.bytes);
    }
    std::vector<Residency> found;
    for (const int64_t bytes : sizes) {
      if (!found.empty() && 3 * bytes > 2 * found.back().most_bytes) continue;
      found.push_back(admit_up_to(bytes));
      if (found.size() == kMostResidencies || bytes < limits_.shared_bytes / 16) break;
    }
    return found;
  }

  // The resident tensors that are alive during a span, without those inside it.
  int64_t resident_bytes(size_t first, size_t last, const Residency& residency) const {
    int64_t bytes = residency.entering[first];
    for (TensorId tensor : born_[last]) bytes += residency.holds(life_of(tensor)) ? graph_[tensor].bytes() : 0;
    return bytes;
  }

  // What an op moves through staging buffers.
  int64_t staged_bytes(const Op& op, const Residency& residency) const {
    if (op.kernel() == nullptr) return 0;
    int64_t bytes = 0;
    for (size_t at = 0; at < op.operands(); ++at) {
      if (!op.kernel()->is_staged_from_dram(at)) continue;
      const auto life = options_.lives().find(op.operand(at));
      if (life != options_.lives().end() && residency.holds(life->second)) continue;
      bytes += op.kernel()->operand(at).patch_bytes(op.kernel()->extents);
    }
    return bytes;
  }

  // Room for staging buffers and partial sums.
  int64_t reserve_bytes(int64_t staged, int64_t partial) const {
    return std::clamp(2 * staged + partial, limits_.shared_bytes / 64, limits_.shared_bytes / 4);
  }

  int64_t reserve_at(size_t position, const Residency& residency) const {
    return reserve_bytes(staged_bytes(op_at(position), residency), options_.partial_bytes(position));
  }

  int64_t overflow_bytes(size_t position, const Residency& residency) const {
    return resident_bytes(position, position, residency) + reserve_at(position, residency) - limits_.shared_bytes;
  }

  bool is_ever_overfull(const Residency& residency) const {
    for (size_t position = 0; position < ops_.size(); ++position) {
      if (overflow_bytes(position, residency) > 0) return true;
    }
    return std::ranges::any_of(options_.lives(),
                               [&](const auto& life) { return life.second.bytes > limits_.shared_bytes; });
  }

  // Costs count only what differs from running each op whole on resident tensors.
  double single_ns(size_t position, const Residency& residency) const {
    // A tensor is spilt whole, and then read back.
    const int64_t overflow = overflow_bytes(position, residency);
    const int64_t spilled = overflow > 0 ? std::max(overflow, graph_[op_at(position).outputs[0]].bytes()) : 0;
    return dram_cost_ns(target_, real(staged_bytes(op_at(position), residency) + 2 * spilled));
  }

  // Infinite if it does not fit.
  double group_ns(const GroupOption& option, const Residency& residency) const {
    double staged = 0;
    for (const auto& [life, bytes] : option.outside) staged += residency.holds(*life) ? 0 : bytes;
    const int64_t bytes = resident_bytes(option.first, option.last, residency) + option.band_bytes +
                          reserve_bytes(static_cast<int64_t>(staged / option.passes), option.partial_bytes);
    return bytes > limits_.shared_bytes ? kDoesNotFitNs : option.overhead_ns + dram_cost_ns(target_, staged);
  }

  // One search for each residency, all at once, since finding the options is most of the work.
  std::pair<Residency, std::vector<Span>> cheapest_spans() {
    struct Sweep {
      Residency residency;
      std::vector<double> best_ns = {0};  // for the ops before each position
      std::vector<Span> chosen;           // by its last op
    };
    std::vector<Sweep> searches;
    for (Residency& residency : residencies()) searches.push_back({std::move(residency)});
    std::optional<size_t> last_costly;
    for (size_t last = 0; last < ops_.size(); ++last) {
      for (Sweep& search : searches) {
        const double cost_ns = single_ns(last, search.residency);
        search.chosen.push_back({last, last});
        search.best_ns.push_back(search.best_ns.back() + cost_ns);
        if (cost_ns > 0) last_costly = last;
      }
      if (!options_.runs_on_engines(last) || !last_costly || last - *last_costly >= kMostOpsInGroup / 4) continue;
      options_.offer_all(last, [&](const GroupOption& option) {
        bool fits = true;
        for (Sweep& search : searches) {
          // A smaller band costs no less, so it is of no use to a group that would lose anyway.
          if (search.best_ns[option.first] + option.overhead_ns >= search.best_ns.back()) continue;
          const double cost_ns = search.best_ns[option.first] + group_ns(option, search.residency);
          fits &= cost_ns < kDoesNotFitNs;
          if (cost_ns >= search.best_ns.back()) continue;
          search.best_ns.back() = cost_ns;
          search.chosen.back() = {option.first, last, option.band, option.band_bytes};
        }
        return fits;
      });
    }
    Sweep& best = *std::ranges::min_element(searches, {}, [](const Sweep& search) { return search.best_ns.back(); });
    std::vector<Span> spans;
    for (size_t end = ops_.size(); end > 0; end = spans.back().first) spans.push_back(best.chosen[end - 1]);
    std::ranges::reverse(spans);
    return {std::move(best.residency), std::move(spans)};
  }

  // A group belongs to its last op, so this goes backwards.
  std::vector<Span> with_given_groups(const std::vector<Span>& found, const Residency& residency, Chooser& chooser) {
    std::vector<Span> spans;
    for (size_t end = ops_.size(); end > 0; end = spans.back().first) {
      const size_t last = end - 1;
      const Span& own = *std::ranges::lower_bound(found, last, {}, &Span::last);
      Span& span = spans.emplace_back(own.last == last ? own : Span{last, last});
      if (!options_.runs_on_engines(last)) continue;
      const Kernel& kernel = *op_at(last).kernel();
      const std::string& name = graph_.layers[op_at(last).layer].name;
      const Answer::Fields fields = {{"ops", {static_cast<int64_t>(end - span.first)}},
                                     {"band", span.band.empty() ? kernel.extents : span.band}};
      const Answer::Fields wanted = chooser.choose(Search::Group, name, kernel.extents, fields);
      if (wanted != fields) span = given_span(last, name, wanted.at("ops"), wanted.at("band"), residency);
    }
    std::ranges::reverse(spans);
    return spans;
  }

  Span given_span(size_t last, const std::string& name, const Shape& ops, const Shape& band,
                  const Residency& residency) {
    const Kernel& kernel = *op_at(last).kernel();
    Chooser::check_part(name, "ops", ops, {1}, {static_cast<int64_t>(std::min(last + 1, kMostOpsInGroup))});
    Chooser::check_part(name, "band", band, band_for(kernel, element_count(kernel.parallel_extents())), kernel.extents);
    if (ops[0] == 1) return {last, last};
    std::optional<Span> found;
    options_.offer(last, band, [&](const GroupOption& option) {
      const bool fits = group_ns(option, residency) < kDoesNotFitNs;
      if (fits && std::cmp_equal(last - option.first + 1, ops[0]))
        found = {option.first, last, band, option.band_bytes};
      return fits;
    });
    if (found) return *found;
    refuse_decision(
        ErrorKind::Capacity, name,
        fmt::format("the {} ops up to it cannot run as a group in bands of {}: one is read from outside the "
                    "group, or a pass does not fit shared memory or repeats too much work",
                    ops[0], shape_text(band)));
  }

  // Where residents still do not fit, those that stay longest go to DRAM.
  void evict(const std::vector<Span>& spans, Residency& residency) const {
    std::set<std::pair<size_t, TensorId>> alive;
    int64_t bytes = 0;
    const auto remove = [&](auto entry) {
      bytes -= graph_[entry->second].bytes();
      alive.erase(entry);
    };
    for (const Span& span : spans) {
      while (!alive.empty() && alive.begin()->first < span.first) remove(alive.begin());
      for (TensorId tensor : born_[span.last]) {
        if (!residency.holds(life_of(tensor))) continue;
        alive.emplace(life_of(tensor).last, tensor);
        bytes += graph_[tensor].bytes();
      }
      const auto reserve = [&] { return span.band.empty() ? reserve_at(span.last, residency) : reserve_bytes(0, 0); };
      while (!alive.empty() && bytes + span.band_bytes + reserve() > limits_.shared_bytes) {
        residency.evicted.insert(&life_of(alive.rbegin()->second));
        remove(std::prev(alive.end()));
      }
    }
    count_residents(residency);
  }

  std::vector<Group> groups_of(const std::vector<Span>& spans, const Residency& residency) {
    std::vector<Group> groups;
    for (const Span& span : spans) {
      const auto first = ops_.begin() + static_cast<int64_t>(span.first);
      groups.push_back({{first, first + static_cast<int64_t>(span.last - span.first + 1)},
                        span.band,
                        limits_.shared_bytes - resident_bytes(span.first, span.last, residency) - span.band_bytes,
                        span.band.empty() ? std::vector<bool>() : options_.kept_weights(span.first, span.last)});
    }
    return groups;
  }

  const OpGraph& graph_;
  const std::vector<size_t>& ops_;
  GroupingLimits limits_;
  const Target& target_;
  GroupOptions options_;
  std::vector<TensorList> born_;
};

}  // namespace

std::vector<Group> choose_groups(const OpGraph& graph, const ChipletOps& chiplet, const GroupingLimits& limits,
                                 ComputeLibrary& library, Chooser& chooser, std::vector<bool>& resident) {
  return GroupPlanner(graph, chiplet, limits, library).run(chooser, resident);
}

}  // namespace tilecast
