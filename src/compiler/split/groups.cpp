#include "compiler/split/groups.h"

#include <algorithm>
#include <array>
#include <limits>
#include <set>
#include <utility>

#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr size_t kMostOpsInGroup = 48;
constexpr auto kPassCounts = std::to_array<int64_t>({2, 3, 4, 6, 8, 12, 16, 28, 56, 128});
// Each is tried as the share of shared memory above which a tensor goes to DRAM, unless it is inside a group.
constexpr auto kResidentShares = std::to_array({0.6, 0.3, 0.1});
constexpr double kMostRecomputation = 3;
constexpr double kNever = std::numeric_limits<double>::infinity();

bool runs_on_engines(const Op& op) { return op.kernel() != nullptr && op.kernel()->runs_on_engines(); }

Shape band_for(const Kernel& kernel, int64_t passes) {
  Shape band = kernel.extents;
  for (int axis = 0; axis < kernel.parallel_axes && kernel.can_cut(axis); ++axis) {
    band[axis] = ceil_div(band[axis], passes);
    passes = ceil_div(passes, ceil_div(kernel.extents[axis], band[axis]));
  }
  return band;
}

// Positions count the chiplet's ops.
class GroupPlanner {
 public:
  GroupPlanner(const OpGraph& graph, const ChipletOps& chiplet, const GroupingLimits& limits, ComputeLibrary& library)
      : graph_(graph), ops_(chiplet.ops), limits_(limits), library_(library), born_(ops_.size()) {
    for (const auto& [position, tensor] : chiplet.uses) {
      const auto [entry, is_new] = lives_.try_emplace(tensor, Life{position, position, graph[tensor].bytes()});
      if (is_new) born_[position].push_back(tensor);
      entry->second.last = position;
      // A gather's transfer reads DRAM.
      const Op& op = op_at(position);
      const bool is_table = op.kernel() != nullptr && op.kernel()->core == Core::Gather && tensor == op.inputs[0];
      entry->second.needs_dram |= is_table || graph[tensor].state != nullptr;
    }
  }

  std::vector<Group> run(Chooser& chooser, std::vector<bool>& resident) {
    admit_up_to(limits_.residents ? 1 : 0);
    std::vector<Span> spans;
    if (limits_.residents && limits_.passes && is_ever_overfull()) {
      double best_ns = kNever;
      double best_share = 0;
      for (const double share : kResidentShares) {
        admit_up_to(share);
        auto [cost_ns, tried] = cheapest_spans();
        if (cost_ns >= best_ns) continue;
        best_ns = cost_ns;
        best_share = share;
        spans = std::move(tried);
      }
      admit_up_to(best_share);
    } else {
      for (size_t position = 0; position < ops_.size(); ++position) spans.push_back({position, position});
    }
    spans = with_given_groups(spans, chooser);
    evict(spans);
    for (const auto& [tensor, life] : lives_) resident[index_of(tensor)] = life.is_resident;
    return groups_of(spans);
  }

 private:
  struct Life {
    size_t first = 0;
    size_t last = 0;
    int64_t bytes = 0;
    bool needs_dram = false;
    bool is_resident = false;
  };
  struct Span {
    size_t first = 0;
    size_t last = 0;
    Shape band;
    int64_t band_bytes = 0;  // the most that a pass holds at once
    double cost_ns = kNever;
  };

  const Op& op_at(size_t position) const { return graph_.ops[ops_[position]]; }

  void admit_up_to(double share) {
    for (auto& [tensor, life] : lives_) {
      life.is_resident = !life.needs_dram && real(life.bytes) <= share * real(limits_.shared_bytes);
    }
    count_residents();
  }

  void count_residents() {
    entering_.assign(ops_.size() + 1, 0);
    for (const auto& [tensor, life] : lives_) {
      if (!life.is_resident) continue;
      entering_[life.first + 1] += life.bytes;
      entering_[life.last + 1] -= life.bytes;
    }
    for (size_t position = 1; position < entering_.size(); ++position) entering_[position] += entering_[position - 1];
  }

  bool is_resident(TensorId tensor) const {
    const auto life = lives_.find(tensor);
    return life != lives_.end() && life->second.is_resident;
  }

  // The resident tensors that are alive during a span, without those inside it.
  int64_t resident_bytes(const Span& span) const {
    int64_t bytes = entering_[span.first];
    for (TensorId tensor : born_[span.last]) bytes += is_resident(tensor) ? graph_[tensor].bytes() : 0;
    return bytes;
  }

  // What an op moves through staging buffers.
  int64_t staged_bytes(const Op& op) const {
    if (op.kernel() == nullptr) return 0;
    int64_t bytes = 0;
    for (size_t at = 0; at < op.operands(); ++at) {
      if (!op.kernel()->is_staged_from_dram(at)) continue;
      const Access& access = op.kernel()->operand(at);
      if (!is_resident(op.operand(at))) bytes += access.patch_bytes(op.kernel()->extents);
    }
    return bytes;
  }

  // Room for staging buffers and partial sums.
  int64_t reserve_bytes(int64_t staged) const {
    return std::clamp(2 * staged, limits_.shared_bytes / 64, limits_.shared_bytes / 4);
  }

  int64_t overflow_bytes(size_t position) const {
    return resident_bytes({position, position}) + reserve_bytes(staged_bytes(op_at(position))) - limits_.shared_bytes;
  }

  bool is_ever_overfull() const {
    for (size_t position = 0; position < ops_.size(); ++position) {
      if (overflow_bytes(position) > 0) return true;
    }
    return std::ranges::any_of(lives_, [&](const auto& life) { return life.second.bytes > limits_.shared_bytes; });
  }

  double dram_ns(double bytes) const {
    const double busy_ns = link_ns(library_.target(), LinkKind::Dram, bytes);
    return busy_ns + traffic_price_ns(busy_ns);
  }

  // Costs count only what differs from running each op whole on resident tensors.
  Span single(size_t position) const {
    // A tensor is spilt whole, and then read back.
    const int64_t overflow = overflow_bytes(position);
    const int64_t spilled = overflow > 0 ? std::max(overflow, graph_[op_at(position).outputs[0]].bytes()) : 0;
    return {.first = position, .last = position, .cost_ns = dram_ns(real(staged_bytes(op_at(position)) + 2 * spilled))};
  }

  const Spread& spread_at(size_t position) {
    spreads_.resize(ops_.size());
    if (spreads_[position] == nullptr) {
      Kernel kernel = *op_at(position).kernel();
      kernel.keeps_weights = true;
      spreads_[position] = &library_.spread(kernel);
    }
    return *spreads_[position];
  }

  // Offers each feasible group that ends at `last` and has this band. A band in the middle stands for all.
  template <typename Offer>
  void extend_backwards(size_t last, const Shape& band, const Offer& offer) {
    const Target& target = library_.target();
    const Kernel& end = *op_at(last).kernel();
    Box middle{band, band};
    double passes = 1;
    for (int axis = 0; axis < end.rank(); ++axis) {
      const int64_t count = ceil_div(end.extents[axis], band[axis]);
      middle.begin[axis] *= (count - 1) / 2;
      passes *= real(count);
    }
    PassTracer tracer(graph_);
    std::set<TensorId> inside;
    std::array<int64_t, kMostOpsInGroup> band_bytes{};
    size_t earliest_writer = last;
    double engine_ns = 0;
    int64_t weight_bytes = 0;
    int64_t preloaded_bytes = 0;
    for (size_t back = 0; back <= std::min(last, kMostOpsInGroup - 1); ++back) {
      const size_t position = last - back;
      const Op& op = op_at(position);
      // Predicated pieces must update their carry where it is.
      if (!runs_on_engines(op) || op.kernel()->resumes) return;
      // Each pass would read the experts again.
      if (op.kernel()->routing) return;
      const TensorId result = op.outputs[0];
      const Life& life = lives_.at(result);
      if (back > 0 && (life.last > last || life.needs_dram || !tracer.needs().contains(result))) return;
      // An update in place would overtake the reads of later passes.
      const TensorId end_result = op_at(last).outputs[0];
      if (back > 0 && (result == end_result || std::ranges::count(op.inputs, end_result) > 0)) return;
      if (back > 0 && inside.insert(result).second) {
        earliest_writer = std::min(earliest_writer, life.first);
        const int64_t bytes = volume(tracer.needs().at(result)) * size_bytes(graph_[result].format);
        for (size_t at = last - life.last; at <= std::min(last - life.first, kMostOpsInGroup - 1); ++at) {
          band_bytes.at(at) += bytes;
        }
      }
      const std::optional<Op> part = back == 0 ? tracer.trace(op, middle) : tracer.trace(op);
      const double done = part ? real(element_count(part->kernel()->extents)) : 0;
      const double repeats = std::max(passes * done / real(element_count(op.kernel()->extents)), 1.0);
      if (repeats > kMostRecomputation) return;
      engine_ns +=
          spread_at(position).time_ns * (repeats - 1) + (passes - 1) * 4 * startup_ns(target, CommandKind::Engines);
      preloaded_bytes += spread_at(position).preloaded_bytes;
      for (size_t at = 0; at < op.inputs.size(); ++at) {
        if (op.kernel()->inputs[at].preloaded)
          weight_bytes += op.kernel()->inputs[at].patch_bytes(op.kernel()->extents);
      }
      if (back == 0 || earliest_writer < position) continue;

      double staged = is_resident(op_at(last).outputs[0]) ? 0 : real(end.output.patch_bytes(end.extents));
      for (const auto& [tensor, box] : tracer.needs()) {
        if (inside.contains(tensor) || is_resident(tensor) || graph_[tensor].constant) continue;
        staged += passes * real(volume(box) * size_bytes(graph_[tensor].format));
      }
      const double refetched = preloaded_bytes > keep_limit_bytes(target) ? (passes - 1) * real(weight_bytes) : 0;
      const Span span{position, last, band, std::ranges::max(band_bytes), engine_ns + dram_ns(staged + refetched)};
      if (span.band_bytes > limits_.shared_bytes) return;
      const int64_t reserve = reserve_bytes(static_cast<int64_t>(staged / passes));
      if (resident_bytes(span) + span.band_bytes + reserve <= limits_.shared_bytes) offer(span);
    }
  }

  std::pair<double, std::vector<Span>> cheapest_spans() {
    std::vector<double> best_ns(ops_.size() + 1, 0);
    std::vector<Span> chosen;
    std::optional<size_t> last_costly;
    for (size_t last = 0; last < ops_.size(); ++last) {
      chosen.push_back(single(last));
      best_ns[last + 1] = best_ns[last] + chosen[last].cost_ns;
      if (chosen[last].cost_ns > 0) last_costly = last;
      if (!runs_on_engines(op_at(last)) || !last_costly || last - *last_costly >= kMostOpsInGroup / 4) continue;
      Shape previous = op_at(last).kernel()->extents;
      for (const int64_t passes : kPassCounts) {
        const Shape band = band_for(*op_at(last).kernel(), passes);
        if (band == std::exchange(previous, band)) continue;
        extend_backwards(last, band, [&](const Span& span) {
          if (best_ns[span.first] + span.cost_ns >= best_ns[last + 1]) return;
          best_ns[last + 1] = best_ns[span.first] + span.cost_ns;
          chosen[last] = span;
        });
      }
    }
    std::vector<Span> spans;
    for (size_t end = ops_.size(); end > 0; end = spans.back().first) spans.push_back(chosen[end - 1]);
    std::ranges::reverse(spans);
    return {best_ns.back(), std::move(spans)};
  }

  // A group belongs to its last op, so this goes backwards.
  std::vector<Span> with_given_groups(const std::vector<Span>& found, Chooser& chooser) {
    std::vector<Span> spans;
    for (size_t end = ops_.size(); end > 0; end = spans.back().first) {
      const size_t last = end - 1;
      const Span& own = *std::ranges::lower_bound(found, last, {}, &Span::last);
      Span& span = spans.emplace_back(own.last == last ? own : Span{last, last});
      if (!runs_on_engines(op_at(last))) continue;
      const Kernel& kernel = *op_at(last).kernel();
      const std::string& name = graph_.layers[op_at(last).layer].name;
      const Answer::Fields fields = {{"ops", {static_cast<int64_t>(end - span.first)}},
                                     {"band", span.band.empty() ? kernel.extents : span.band}};
      const Answer::Fields wanted = chooser.choose(Search::Group, name, kernel.extents, fields);
      if (wanted != fields) span = given_span(last, name, wanted.at("ops"), wanted.at("band"));
    }
    std::ranges::reverse(spans);
    return spans;
  }

  Span given_span(size_t last, const std::string& name, const Shape& ops, const Shape& band) {
    const Kernel& kernel = *op_at(last).kernel();
    Chooser::check_part(name, "ops", ops, {1}, {static_cast<int64_t>(std::min(last + 1, kMostOpsInGroup))});
    Chooser::check_part(name, "band", band, band_for(kernel, element_count(kernel.parallel_extents())), kernel.extents);
    if (ops[0] == 1) return {last, last};
    std::optional<Span> found;
    extend_backwards(last, band, [&](const Span& span) {
      if (last - span.first + 1 == static_cast<size_t>(ops[0])) found = span;
    });
    if (found) return *found;
    refuse_decision(
        ErrorKind::Capacity, name,
        fmt::format("the {} ops up to it cannot run as a group in bands of {}: one is read from outside the "
                    "group, or a pass does not fit shared memory or repeats too much work",
                    ops[0], shape_text(band)));
  }

  // Where residents still do not fit, those that stay longest go to DRAM.
  void evict(const std::vector<Span>& spans) {
    std::set<std::pair<size_t, TensorId>> alive;
    int64_t bytes = 0;
    const auto remove = [&](auto entry) {
      bytes -= graph_[entry->second].bytes();
      alive.erase(entry);
    };
    for (const Span& span : spans) {
      while (!alive.empty() && alive.begin()->first < span.first) remove(alive.begin());
      for (TensorId tensor : born_[span.last]) {
        if (!is_resident(tensor)) continue;
        alive.emplace(lives_.at(tensor).last, tensor);
        bytes += graph_[tensor].bytes();
      }
      const auto reserve = [&] { return reserve_bytes(span.band.empty() ? staged_bytes(op_at(span.last)) : 0); };
      while (!alive.empty() && bytes + span.band_bytes + reserve() > limits_.shared_bytes) {
        lives_.at(alive.rbegin()->second).is_resident = false;
        remove(std::prev(alive.end()));
      }
    }
    count_residents();
  }

  std::vector<Group> groups_of(const std::vector<Span>& spans) const {
    std::vector<Group> groups;
    for (const Span& span : spans) {
      const auto first = ops_.begin() + static_cast<int64_t>(span.first);
      groups.push_back({{first, first + static_cast<int64_t>(span.last - span.first + 1)},
                        span.band,
                        limits_.shared_bytes - resident_bytes(span) - span.band_bytes});
    }
    return groups;
  }

  const OpGraph& graph_;
  const std::vector<size_t>& ops_;
  GroupingLimits limits_;
  ComputeLibrary& library_;
  std::map<TensorId, Life> lives_;
  std::vector<std::vector<TensorId>> born_;
  std::vector<int64_t> entering_;  // the resident bytes that are alive just before each position
  std::vector<const Spread*> spreads_;
};

}  // namespace

Op PassTracer::trace(const Op& op, const Box& box) {
  Op part = restricted(op, box);
  part.kernel()->keeps_weights = true;
  for (size_t at = 0; at < part.inputs.size(); ++at) {
    if (graph_[part.inputs[at]].constant) continue;
    const Box read = graph_.footprint(part, at);
    const auto [entry, is_new] = needs_.try_emplace(part.inputs[at], read);
    if (!is_new) entry->second = hull(entry->second, read);
  }
  return part;
}

std::optional<Op> PassTracer::trace(const Op& op) {
  const auto need = needs_.find(op.outputs[0]);
  const Box written = graph_.footprint(op, op.inputs.size());
  if (need == needs_.end() || !overlap(need->second, written)) return std::nullopt;
  const Box part = relative_to(intersection(need->second, written), written.begin);
  const Kernel& kernel = *op.kernel();
  Box box = Box::whole(kernel.extents);
  // A shard's partial sums have one more axis in front.
  const size_t skipped = part.begin.size() - static_cast<size_t>(kernel.parallel_axes);
  for (int axis = 0; axis < kernel.parallel_axes && kernel.can_cut(axis); ++axis) {
    box.begin[axis] = part.begin[skipped + axis];
    box.extents[axis] = part.extents[skipped + axis];
  }
  Op traced = trace(op, box);
  // Whole rows are written even if only part of each is read.
  need->second = hull(need->second, graph_.footprint(traced, op.inputs.size()));
  return traced;
}

std::vector<Group> choose_groups(const OpGraph& graph, const ChipletOps& chiplet, const GroupingLimits& limits,
                                 ComputeLibrary& library, Chooser& chooser, std::vector<bool>& resident) {
  return GroupPlanner(graph, chiplet, limits, library).run(chooser, resident);
}

}  // namespace tilecast
