// A beam search over the ops in order. A state is how the live tensors are distributed, so choices that pay off later
// survive: a matmul sharded by columns is kept because the next one, sharded by rows, then needs no exchange.
#include <algorithm>
#include <bit>
#include <map>
#include <memory>
#include <utility>

#include "compiler/partition/options.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr size_t kBeamWidth = 48;
// Older tensors are taken to lie as in the best state, which keeps states small.
constexpr size_t kTrackedTensors = 12;
// A copy of a table on every chiplet costs no time, but takes room from caches: this share of the time to read it.
constexpr double kHoldingWeight = 0.02;
constexpr double kNsPerSparedByte = 1;
// An exchange is charged in full as time, so as traffic it counts little.
constexpr double kExchangeWeight = 0.2;
// Once so many chiplets are this much worse than the best, fewer still are not tried.
constexpr double kHopeless = 1.1;

// An option for the next op, after one of the beam's states.
struct Trial {
  double engine_ns = 0;
  double dram_ns = 0;
  double penalty_ns = 0;
  int32_t parent = 0;
  int32_t option = 0;
  bool by_transfer = false;

  double score() const { return engine_ns + penalty_ns; }
};

struct State {
  Trial last;
  std::vector<DistributionId> held;  // for each tracked tensor
};

using Spreads = decltype(ShardingContext::weights);

bool is_table(const Op& op, size_t input) { return op.kernel()->core == Core::Gather && input == 0; }

// Entries that share states keep to the first one's spread of the weights. It could hide behind DRAM an exchange that
// an entry with more rows cannot, so it also pays for sending so many more rows between devices.
double link_weight(const OpGraph& graph) {
  constexpr double kMoreRows = 12;
  double macs = 0;
  double weights = 0;
  for (const Op& op : graph.ops) {
    const Kernel* kernel = op.kernel();
    if (kernel == nullptr || kernel->core != Core::Mac || kernel->routing || !graph[op.inputs[1]].constant) continue;
    const double turns = real(element_count(kernel->extents));
    double rows = 1;
    for (int axis = 0; axis < kernel->parallel_axes; ++axis) {
      if (!kernel->inputs[1].uses(axis)) rows *= real(kernel->extents[axis]);
    }
    macs += turns;
    weights += turns / std::max(rows, 1.0);
  }
  return has_spread_state(graph) && macs > 0 ? kMoreRows * weights / macs : 0;
}

class BeamSearch {
 public:
  BeamSearch(const OpGraph& graph, ComputeLibrary& library, int32_t chiplets, ShardingContext& context)
      : graph_(graph),
        target_(library.target()),
        options_(graph, library, chiplets),
        context_(context),
        link_weight_(link_weight(graph)),
        tables_(context.tables),
        last_use_(graph.tensors.size()),
        settled_(graph.tensors.size(), DistributionId::OnHost) {
    // The first weights are fetched while the inputs come.
    if (std::ranges::any_of(graph.inputs, [&](const auto& port) { return graph[port.tensor].chiplet == kHost; })) {
      beam_.front().last.engine_ns =
          startup_ns(target_, CommandKind::ExternalHdma) + startup_ns(target_, CommandKind::TaskDma);
    }
    for (size_t index = 0; index < graph.ops.size(); ++index) {
      for (TensorId input : graph.ops[index].inputs) last_use_[index_of(input)] = index;
    }
    for (size_t index = 0; index < graph.tensors.size(); ++index) {
      if (graph.tensors[index].state)
        settled_[index] = homes_[static_cast<TensorId>(index)] = options_.home(graph.tensors[index]);
    }
  }

  // Returns the best score.
  double run() {
    for (size_t index = 0; index < graph_.ops.size(); ++index) {
      steps_.emplace_back();
      if (graph_.ops[index].kernel() == nullptr) continue;
      advance(index);
      for (const State& state : beam_) steps_.back().emplace_back(state.last.parent, state.last.option);
    }
    return beam_.front().last.score();
  }

  std::vector<ShardingChoice> commit() {
    std::vector<ShardingChoice> choices(graph_.ops.size());
    int32_t state = 0;
    for (size_t index = graph_.ops.size(); index-- > 0;) {
      if (steps_[index].empty()) continue;
      const Op& op = graph_.ops[index];
      const ShardingOption& option = options_.of(op)[steps_[index][state].second];
      choices[index] = option.choice;
      for (size_t input = 0; input < op.inputs.size(); ++input) {
        const DenseTensor& tensor = graph_[op.inputs[input]];
        if (!tensor.constant) continue;
        Spreads& spreads = is_table(op, input) ? context_.tables : context_.weights;
        spreads[key_of(*tensor.constant, tensor.format)].insert(options_[option.needs[input]]);
      }
      state = steps_[index][state].first;
    }
    return choices;
  }

 private:
  size_t track(TensorId tensor) {
    const auto slot = static_cast<size_t>(std::ranges::find(tracked_, tensor) - tracked_.begin());
    if (slot == tracked_.size()) {
      tracked_.push_back(tensor);
      for (State& state : beam_) state.held.push_back(settled_[index_of(tensor)]);
    }
    return slot;
  }

  // For each option, the price of storing again weights that an earlier op has spread otherwise. An output head that is
  // tied to an embedding may do so if that saves more than the time to read it.
  std::vector<double> duplication_ns(const Op& op, const std::vector<ShardingOption>& options) {
    std::vector<double> prices(options.size());
    for (size_t input = 0; input < op.kernel()->core_inputs; ++input) {
      const DenseTensor& tensor = graph_[op.inputs[input]];
      if (!tensor.constant) continue;
      const ConstantKey key = key_of(*tensor.constant, tensor.format);
      const auto holds = [&](const Spreads& spreads, const ShardingOption& option) {
        return spreads.contains(key) && spreads.at(key).contains(options_[option.needs[input]]);
      };
      if (!tables_.contains(key) && !context_.weights.contains(key)) continue;
      const bool is_tied = !is_table(op, input) && !context_.weights.contains(key) && !context_.spare_dram;
      const double ns_per_byte =
          is_tied ? link_ns(target_, LinkKind::Dram, 1) / real(context_.devices * target_.chiplets) : kNsPerSparedByte;
      for (size_t at = 0; at < options.size(); ++at) {
        if (!holds(tables_, options[at]) && !holds(context_.weights, options[at]))
          prices[at] += ns_per_byte * real(tensor.bytes());
      }
    }
    return prices;
  }

  // Updates `held` for the op, and returns the cost of the exchanges that it needs.
  ExchangeCost place(const Op& op, const std::vector<size_t>& slots, const ShardingOption& option,
                     std::vector<DistributionId>& held) {
    ExchangeCost cost = option.exchange;
    bool has_started = false;
    for (size_t input = 0; input < op.inputs.size(); ++input) {
      const DenseTensor& tensor = graph_[op.inputs[input]];
      if (tensor.constant) continue;
      const ShardingOptions::Fetch fetch = options_.fetch(held[slots[input]], option.needs[input], tensor.format);
      if (option.choice.by_transfer) {
        cost = std::ranges::max(cost, fetch.cost, {}, &ExchangeCost::time_ns);
        break;
      }
      cost += fetch.cost;
      // What one op needs of other chiplets comes in one transfer.
      const bool is_near =
          fetch.cost.time_ns > 0 && fetch.cost.device_link_ns == 0 && held[slots[input]] != DistributionId::OnHost;
      if (is_near && std::exchange(has_started, true)) cost.time_ns -= exchange_ns(target_, LinkKind::Die, 0);
      held[slots[input]] = fetch.held_after;
    }
    if (const auto home = homes_.find(op.outputs[0]); home != homes_.end()) {
      held[slots.back()] = home->second;
      return cost += options_.fetch(option.gives, home->second, graph_[op.outputs[0]].format).cost;
    }
    held[slots.back()] = options_.written(held[slots.back()], option.gives);
    return cost;
  }

  Trial extended(Trial trial, const ShardingOption& option, ExchangeCost exchange, bool continues_output) const {
    if (trial.by_transfer && option.choice.by_transfer && continues_output) {
      exchange.time_ns -= exchange_ns(target_, LinkKind::Die, 0);
    } else if (exchange.time_ns > 0) {
      // Without it, this op might have shared a command with the one before.
      trial.penalty_ns +=
          std::min(startup_ns(target_, CommandKind::Engines), startup_ns(target_, CommandKind::TaskDma));
    }
    trial.by_transfer = option.choice.by_transfer;
    const double rate = bytes_per_ns(target_, LinkKind::Dram);
    trial.dram_ns = std::max(trial.dram_ns, trial.engine_ns - prefetch_lead_ns(target_)) + option.fetch_ns;
    trial.engine_ns = std::max(trial.engine_ns + exchange.time_ns + option.engine_ns, trial.dram_ns);
    trial.penalty_ns +=
        traffic_price_ns(option.fetch_ns + kExchangeWeight * exchange.time_ns) + link_weight_ * exchange.device_link_ns;
    trial.penalty_ns +=
        (context_.spare_dram ? kNsPerSparedByte : kHoldingWeight / rate) * static_cast<double>(option.stored_bytes);
    return trial;
  }

  void advance(size_t index) {
    const Op& op = graph_.ops[index];
    std::vector<size_t> slots;
    for (size_t at = 0; at < op.operands(); ++at) {
      slots.push_back(graph_[op.operand(at)].constant ? 0 : track(op.operand(at)));
    }
    std::vector<size_t> kept;
    for (size_t slot = 0; slot < tracked_.size(); ++slot) {
      if (last_use_[index_of(tracked_[slot])] > index) kept.push_back(slot);
    }
    if (kept.size() > kTrackedTensors) kept.erase(kept.begin(), kept.end() - kTrackedTensors);

    const std::vector<ShardingOption>& options = options_.of(op);
    const std::vector<double> surcharges_ns = duplication_ns(op, options);
    const bool continues_output = index > 0 && graph_.ops[index - 1].outputs == op.outputs;
    std::vector<Trial> trials;
    std::vector<DistributionId> helds;  // a row for each trial
    std::vector<DistributionId> held;
    for (size_t parent = 0; parent < beam_.size(); ++parent) {
      for (size_t option = 0; option < options.size(); ++option) {
        held = beam_[parent].held;
        const ExchangeCost exchange = place(op, slots, options[option], held);
        helds.insert(helds.end(), held.begin(), held.end());
        Trial& trial = trials.emplace_back(extended(beam_[parent].last, options[option], exchange, continues_output));
        trial.penalty_ns += surcharges_ns[option];
        trial.parent = static_cast<int32_t>(parent);
        trial.option = static_cast<int32_t>(option);
      }
    }
    std::ranges::stable_sort(trials, {}, &Trial::score);
    if (is_table(op, 0) && graph_[op.inputs[0]].constant) {
      const DenseTensor& table = graph_[op.inputs[0]];
      tables_[key_of(*table.constant, table.format)].insert(options_[options[trials[0].option].needs[0]]);
    }
    const auto row_of = [&](const Trial& trial) {
      return std::span(helds).subspan((trial.parent * options.size() + trial.option) * tracked_.size());
    };
    for (size_t slot = 0; slot < tracked_.size(); ++slot) settled_[index_of(tracked_[slot])] = row_of(trials[0])[slot];

    beam_.clear();
    // A result that every chiplet holds costs more now, but suits any reader. One such state always stays.
    bool has_replica = false;
    for (const Trial& trial : trials) {
      const bool is_first_replica = !has_replica && options_.is_replicated(row_of(trial)[slots.back()]);
      has_replica |= is_first_replica;
      if (beam_.size() >= kBeamWidth && !is_first_replica) continue;
      held.clear();
      for (const size_t slot : kept) held.push_back(row_of(trial)[slot]);
      if (std::ranges::find(beam_, held, &State::held) == beam_.end()) beam_.push_back({trial, held});
      if (beam_.size() >= kBeamWidth && has_replica) break;
    }
    for (size_t at = 0; at < kept.size(); ++at) tracked_[at] = tracked_[kept[at]];
    tracked_.resize(kept.size());
  }

  const OpGraph& graph_;
  const Target& target_;
  ShardingOptions options_;
  ShardingContext& context_;
  double link_weight_;
  Spreads tables_;  // the context's, and this graph's so far
  std::vector<size_t> last_use_;
  std::vector<DistributionId> settled_;
  std::map<TensorId, DistributionId> homes_;  // of the states
  TensorList tracked_;
  std::vector<State> beam_{State{}};
  std::vector<std::vector<std::pair<int32_t, int32_t>>> steps_;  // after each op, each state's parent and option
};

// What one chiplet would take for the MACs alone.
double least_ns(const OpGraph& graph, const Target& target) {
  double time_ns = 0;
  for (const Op& op : graph.ops) {
    if (op.kernel() == nullptr || op.kernel()->core != Core::Mac || op.kernel()->unpacks()) continue;
    const Format format = mac_format(op.kernel()->inputs[0].format, op.kernel()->inputs[1].format);
    const double rate = peak_macs_per_ns(target, format) * real(target.engines());
    if (rate > 0) time_ns += real(op.macs) / rate;
  }
  return time_ns;
}

// Cheap early ops can lure the beam onto chiplets whose links then cost more than they gain, so it also runs on fewer.
std::vector<ShardingChoice> search(const OpGraph& graph, ComputeLibrary& library, ShardingContext& context) {
  const Target& target = library.target();
  const double alone_ns = least_ns(graph, target);
  std::unique_ptr<BeamSearch> best;
  double best_ns = 0;
  bool is_hopeless = false;
  for (const int32_t chiplets : chiplet_counts(graph, target, context.devices)) {
    if (best && (context.spare_dram || alone_ns / chiplets >= best_ns)) break;
    if (is_hopeless && chiplets != target.chiplets) continue;
    auto tried = std::make_unique<BeamSearch>(graph, library, chiplets, context);
    const double score_ns = tried->run();
    is_hopeless = best && score_ns > kHopeless * best_ns;
    if (best && score_ns >= best_ns) continue;
    best = std::move(tried);
    best_ns = score_ns;
  }
  return best->commit();
}

}  // namespace

std::vector<int32_t> chiplet_counts(const OpGraph& graph, const Target& target, int32_t devices) {
  const auto width = static_cast<int32_t>(target.chiplets);
  std::vector<int32_t> counts = {devices * width};
  const auto add_below = [&](int32_t most, int32_t unit) {
    for (int32_t count = most - 1; count > 0; --count) {
      if (std::has_single_bit(static_cast<uint32_t>(count % 3 == 0 ? count / 3 : count)))
        counts.push_back(count * unit);
    }
  };
  if (has_spread_state(graph)) return counts;
  add_below(devices, width);
  add_below(width, 1);
  return counts;
}

std::vector<ShardingChoice> choose_shardings(const OpGraph& graph, ComputeLibrary& library, ShardingContext& context) {
  if (context.devices * library.target().chiplets > 1) return search(graph, library, context);
  std::vector<ShardingChoice> choices;
  for (const Op& op : graph.ops) choices.push_back({{op.kernel() != nullptr ? op.kernel()->extents : Shape{}}});
  return choices;
}

}  // namespace tilecast
