// A *step* is an exchange, a host op, or the shards of one op, which run side by side.
#include "compiler/partition/interleave.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "compiler/partition/options.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

// Engines may stand idle for a more urgent step, for up to such a share of the delay that this spares it.
constexpr auto kPatience = std::to_array({0.0, 0.15, 1.0});

struct GraphStep {
  size_t first = 0;  // of its ops
  size_t end = 0;
  bool is_kernel = false;
  double time_ns = 0;
  double dram_ns = 0;
  double die_ns = 0;     // that it keeps the busiest die link busy
  double device_ns = 0;  // likewise
  double lead_ns = 0;    // from its start until its wave next needs the slowest kind of link
  int32_t wave = 0;
  std::vector<size_t> before;
};

void price_exchange(const OpGraph& graph, const Op& op, const Target& target, GraphStep& step) {
  std::map<std::pair<int64_t, bool>, double> near;  // bytes by chiplet and direction
  std::map<std::pair<int64_t, bool>, double> far;   // by device
  for (size_t at = 0; at < op.inputs.size(); ++at) {
    const DenseTensor& source = graph[op.inputs[at]];
    const int64_t from = source.chiplet;
    const int64_t to = graph[op.outputs[at]].chiplet;
    if (from == kHost || to == kHost) continue;
    const double bytes = real(volume(std::get<Exchange>(op.work).moves[at].source) * size_bytes(source.format));
    const int64_t width = from / target.chiplets == to / target.chiplets ? 0 : target.chiplets;
    (width == 0 ? near[{from, false}] : far[{from / width, false}]) += bytes;
    (width == 0 ? near[{to, true}] : far[{to / width, true}]) += bytes;
  }
  const auto charge = [&](const auto& ports, LinkKind link) {
    double bytes = 0;
    for (const auto& port : ports) bytes = std::max(bytes, port.second);
    if (bytes > 0) step.time_ns += exchange_ns(target, link, bytes);
    return link_ns(target, link, bytes);
  };
  step.die_ns = charge(near, LinkKind::Die);
  step.device_ns = charge(far, LinkKind::Device);
}

std::vector<GraphStep> steps_of(const ShardedGraph& sharded, ComputeLibrary& library) {
  const OpGraph& graph = sharded.graph;
  const auto chiplet_of = [&](size_t index) { return graph[graph.ops[index].outputs[0]].chiplet; };
  std::vector<GraphStep> steps;
  for (size_t index = 0; index < graph.ops.size(); ++index) {
    const Op& op = graph.ops[index];
    const bool is_kernel = op.kernel() != nullptr;
    if (is_kernel && index > 0 && steps.back().is_kernel && chiplet_of(index) > chiplet_of(index - 1)) {
      ++steps.back().end;
      continue;
    }
    GraphStep& step = steps.emplace_back();
    step = {.first = index, .end = index + 1, .is_kernel = is_kernel, .wave = sharded.waves[index]};
    if (is_kernel) {
      const ShardCost cost = cost_of_shard(graph, op, library);
      step.time_ns = cost.engine_ns;
      step.dram_ns = cost.fetch_ns;
    } else if (std::holds_alternative<Exchange>(op.work)) {
      price_exchange(graph, op, library.target(), step);
    }
  }
  return steps;
}

Box touched(const OpGraph& graph, const Op& op, size_t operand) {
  if (op.kernel() != nullptr) return graph.footprint(op, operand);
  const auto* exchange = std::get_if<Exchange>(&op.work);
  if (exchange == nullptr) return Box::whole(graph[op.operand(operand)].shape);
  const Exchange::Move& move = exchange->moves[operand % op.inputs.size()];
  return operand < op.inputs.size() ? move.source : Box{move.destination, move.source.extents};
}

// A step follows the last of its own wave, and those of others with which it conflicts.
void find_predecessors(const OpGraph& graph, std::vector<GraphStep>& steps) {
  struct Touch {
    size_t step = 0;
    const Op* op = nullptr;
    size_t operand = 0;

    bool writes() const { return operand >= op->inputs.size(); }
  };
  std::vector<std::map<int32_t, std::vector<Touch>>> touches(graph.tensors.size());  // by wave
  std::map<int32_t, size_t> latest;
  for (size_t number = 0; number < steps.size(); ++number) {
    GraphStep& step = steps[number];
    std::map<int32_t, size_t> before;  // by wave
    if (latest.contains(step.wave)) before[step.wave] = latest[step.wave];
    latest[step.wave] = number;
    const auto follow = [&](const Touch& own, int32_t wave, const std::vector<Touch>& others) {
      const Box box = touched(graph, *own.op, own.operand);
      for (auto other = others.rbegin(); other != others.rend(); ++other) {
        if (before.contains(wave) && before[wave] >= other->step) return;
        if (!own.writes() && !other->writes()) continue;
        if (overlap(box, touched(graph, *other->op, other->operand))) before[wave] = other->step;
      }
    };
    for (size_t index = step.first; index < step.end; ++index) {
      const Op& op = graph.ops[index];
      for (size_t at = 0; at < op.operands(); ++at) {
        if (graph[op.operand(at)].constant) continue;
        auto& by_wave = touches[index_of(op.operand(at))];
        for (const auto& [wave, others] : by_wave) {
          if (wave != step.wave) follow({number, &op, at}, wave, others);
        }
        by_wave[step.wave].push_back({number, &op, at});
      }
    }
    for (const auto& entry : before) step.before.push_back(entry.second);
  }
}

void find_leads(std::vector<GraphStep>& steps) {
  const bool has_devices = std::ranges::any_of(steps, [](const GraphStep& step) { return step.device_ns > 0; });
  std::map<int32_t, double> ahead_ns;  // by wave
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    double& lead_ns = ahead_ns[step->wave];
    lead_ns = (has_devices ? step->device_ns : step->die_ns) > 0 ? 0 : lead_ns + step->time_ns;
    step->lead_ns = lead_ns;
  }
}

class Player {
 public:
  Player(const std::vector<GraphStep>& steps, const Target& target, double patience)
      : steps_(steps), target_(target), patience_(patience), progress_(steps.size()) {
    for (size_t number = 0; number < steps.size(); ++number) {
      progress_[number].unmet = steps[number].before.size();
      for (const size_t earlier : steps[number].before) progress_[earlier].after.push_back(number);
      if (steps[number].before.empty()) release(number);
    }
  }

  Interleaving run() {
    for (start_transfers(); !kernels_.empty(); start_transfers()) start_kernel(next_kernel());
    for (const size_t number : under_way_) take_turns(number, false);
    return std::move(result_);
  }

 private:
  struct Progress {
    size_t unmet = 0;
    std::vector<size_t> after;
    double ready_ns = 0;
    double end_ns = 0;
    bool has_begun = false;
  };

  void release(size_t number) { (steps_[number].is_kernel ? kernels_ : transfers_).insert(number); }

  void end(size_t number, double end_ns) {
    progress_[number].end_ns = end_ns;
    result_.time_ns = std::max(result_.time_ns, end_ns);
    for (const size_t next : progress_[number].after) {
      progress_[next].ready_ns = std::max(progress_[next].ready_ns, end_ns);
      if (--progress_[next].unmet == 0) release(next);
    }
  }

  void take_turns(size_t number, bool only_begins) {
    for (size_t op = steps_[number].first; op < steps_[number].end; ++op) result_.turns.push_back({op, only_begins});
  }

  void start_transfers() {
    while (!transfers_.empty()) {
      const size_t number = transfers_.extract(transfers_.begin()).value();
      const GraphStep& step = steps_[number];
      double start_ns = progress_[number].ready_ns;
      if (step.device_ns > 0) {
        start_ns = std::max(start_ns, link_free_ns_);
        link_free_ns_ = start_ns + step.device_ns;
      } else if (step.die_ns > 0 && start_ns <= std::max(engines_free_ns_, die_free_ns_)) {
        start_ns = std::max(start_ns, die_free_ns_);
        die_free_ns_ = start_ns + step.time_ns;
      }
      under_way_.push_back(number);
      end(number, start_ns + step.time_ns);
    }
  }

  double start_ns(size_t kernel) const { return std::max(engines_free_ns_, progress_[kernel].ready_ns); }

  // Of those that can start first, the one that feeds a link soonest.
  size_t next_kernel() const {
    size_t best =
        std::ranges::min(kernels_, {}, [&](size_t at) { return std::pair(start_ns(at), steps_[at].lead_ns); });
    const double first_ns = start_ns(best);
    for (const size_t other : kernels_) {
      const double spared_ns = start_ns(best) + steps_[best].time_ns - start_ns(other);
      if (steps_[other].lead_ns < steps_[best].lead_ns && start_ns(other) - first_ns < patience_ * spared_ns) {
        best = other;
      }
    }
    return best;
  }

  void start_kernel(size_t number) {
    const GraphStep& step = steps_[number];
    const double begin_ns = start_ns(number);
    kernels_.erase(number);
    dram_free_ns_ = std::max(dram_free_ns_, begin_ns - prefetch_lead_ns(target_)) + step.dram_ns;
    engines_free_ns_ = std::max(begin_ns + step.time_ns, dram_free_ns_);

    std::vector<size_t> unfinished;
    for (const size_t transfer : under_way_) {
      if (progress_[transfer].end_ns <= begin_ns) {
        take_turns(transfer, false);
      } else {
        unfinished.push_back(transfer);
      }
    }
    under_way_ = std::move(unfinished);
    for (const size_t transfer : under_way_) {
      Progress& own = progress_[transfer];
      if (own.ready_ns < engines_free_ns_ && !std::exchange(own.has_begun, true)) take_turns(transfer, true);
    }
    take_turns(number, false);
    end(number, engines_free_ns_);
  }

  const std::vector<GraphStep>& steps_;
  const Target& target_;
  double patience_;
  std::vector<Progress> progress_;
  std::set<size_t> kernels_;  // these two wait for no step that has yet to start
  std::set<size_t> transfers_;
  std::vector<size_t> under_way_;
  double engines_free_ns_ = 0;
  double dram_free_ns_ = 0;
  double link_free_ns_ = 0;
  double die_free_ns_ = 0;  // not counting exchanges that are still far off
  Interleaving result_;
};

}  // namespace

Interleaving interleave(const ShardedGraph& sharded, ComputeLibrary& library) {
  std::vector<GraphStep> steps = steps_of(sharded, library);
  find_predecessors(sharded.graph, steps);
  find_leads(steps);
  std::optional<Interleaving> best;
  for (const double patience : kPatience) {
    Interleaving tried = Player(steps, library.target(), patience).run();
    if (!best || tried.time_ns < best->time_ns) best = std::move(tried);
  }
  Interleaving result = std::move(best).value();
  double die_ns = 0;
  for (const GraphStep& step : steps) {
    result.load.engine_ns += step.is_kernel ? step.time_ns : 0;
    result.load.kernels += step.is_kernel ? 1 : 0;
    result.load.dram_ns += step.dram_ns;
    result.load.link_ns += step.device_ns;
    die_ns += step.die_ns;
  }
  result.load.link_ns = std::max(result.load.link_ns, die_ns);
  result.time_ns = std::max(result.time_ns, die_ns);
  return result;
}

OpGraph in_turns(OpGraph graph, const std::vector<Interleaving::Turn>& turns) {
  std::vector<Op> ops = std::exchange(graph.ops, {});
  for (const auto& [index, only_begins] : turns) {
    Op& op = ops[index];
    if (!only_begins) {
      graph.ops.push_back(std::move(op));
    } else if (std::holds_alternative<Exchange>(op.work) && graph[op.outputs[0]].chiplet != kHost) {
      const std::set<TensorId> outputs(op.outputs.begin(), op.outputs.end());
      graph.ops.push_back({.work = Exchange{}, .outputs = {outputs.begin(), outputs.end()}, .layer = op.layer});
    }
  }
  return graph;
}

}  // namespace tilecast
