#include "compiler/partition/partition.h"

#include <algorithm>
#include <utility>

#include "compiler/partition/given_shardings.h"
#include "compiler/partition/interleave.h"
#include "compiler/partition/place.h"
#include "compiler/partition/waves.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr double kWorthwhileGain = 0.98;
// A kind of wave is given up once it is this much worse than the best.
constexpr double kHopelessWave = 1.08;

// Columns come in powers of two, which keep them aligned.
std::vector<int32_t> wave_counts(WavesOf kind) {
  return kind == WavesOf::Rows ? std::vector{2, 3, 4, 6, 8} : std::vector{2, 4, 8};
}

// The busier DRAM is, the more of its delays reach the engines. Each command is one more to fetch a program for.
double cost_ns(double time_ns, const Load& load, const Target& target) {
  constexpr double kDelayOfBusyDram = 0.2;
  const double busy = time_ns > 0 ? std::min(load.dram_ns / time_ns, 1.0) : 0;
  return time_ns + kDelayOfBusyDram * busy * load.dram_ns +
         real(load.kernels) * startup_ns(target, CommandKind::Engines);
}

// No waves of this kind and number cost less.
double least_cost_ns(const Interleaving& whole, WavesOf kind, int32_t count, const Target& target) {
  Load load = whole.load;
  if (kind == WavesOf::Rows) {
    load.dram_ns *= count;
    load.kernels *= count;
  }
  return cost_ns(std::max({load.engine_ns, load.dram_ns, load.link_ns, whole.time_ns - 2 * load.link_ns}), load,
                 target);
}

ShardedGraph place_in_waves(const OpGraph& graph, const std::vector<ShardingChoice>& choices, ComputeLibrary& library,
                            int32_t devices) {
  const Target& target = library.target();
  ShardedGraph best = place(graph, choices, std::vector<int32_t>(choices.size()), target, devices);
  if (devices * target.chiplets == 1) return best;
  const Interleaving whole = interleave(best, library);
  std::vector<Interleaving::Turn> turns = whole.turns;
  double best_ns = cost_ns(whole.time_ns, whole.load, target);
  for (const WavesOf kind : {WavesOf::Rows, WavesOf::Columns}) {
    double with_fewer_ns = cost_ns(whole.time_ns, whole.load, target);
    for (const int32_t count : wave_counts(kind)) {
      if (least_cost_ns(whole, kind, count, target) >= kWorthwhileGain * best_ns) break;
      const Waves waves = cut_into_waves(graph, choices, kind, count);
      if (waves.graph.ops.size() == graph.ops.size()) break;
      ShardedGraph sharded = place(waves.graph, waves.choices, waves.numbers, target, devices);
      Interleaving tried = interleave(sharded, library);
      const double tried_ns = cost_ns(tried.time_ns, tried.load, target);
      if (tried_ns >= std::exchange(with_fewer_ns, tried_ns) || tried_ns > kHopelessWave * best_ns) break;
      if (tried_ns >= kWorthwhileGain * best_ns) continue;
      best = std::move(sharded);
      turns = std::move(tried.turns);
      best_ns = tried_ns;
    }
  }
  return {in_turns(std::move(best.graph), turns), {}, std::move(best.context_parts)};
}

}  // namespace

OpGraph partition(const OpGraph& graph, ComputeLibrary& library, ShardingContext& context, Chooser& chooser) {
  const std::vector<ShardingChoice> choices =
      with_given_shardings(choose_shardings(graph, library, context), graph, library, context.devices, chooser);
  ShardedGraph sharded = place_in_waves(graph, choices, library, context.devices);
  return expand_paged_attention(std::move(sharded.graph), sharded.context_parts);
}

}  // namespace tilecast
