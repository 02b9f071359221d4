// Gives each layer its part of the critical path: the chain from a call's last command back through what each command
// last waited for.
#include <algorithm>

#include "profiler/period.h"
#include "profiler/summarise.h"

namespace tilecast::profiler {
namespace {

class LimitTimes {
 public:
  void add(Limit limit, double ns) { ns_[static_cast<size_t>(limit)] += ns; }
  void add(const TimedCommand& timed) {
    add(timed.queue.kind == CommandKind::Host ? Limit::Host : Limit::Sync, timed.work_start_ns - timed.start_ns);
    add(timed.limit, timed.end_ns - timed.work_start_ns);
  }
  Limit largest() const {
    const auto* largest = std::ranges::max_element(ns_);
    return *largest > 0 ? static_cast<Limit>(largest - ns_.begin()) : Limit::Sync;
  }

 private:
  std::array<double, kLimitCount> ns_{};
};

// Summed over the calls, but for the periods, which are of the entry's first call.
struct LayerTotals {
  TimeSplit split;
  double macs = 0;
  double dram_bytes = 0;
  double energy_pj = 0;
  LimitTimes path_limits;
  LimitTimes all_limits;
  Period on_path;
  Period all;
};

struct EntryTotals {
  int32_t first_call = 0;
  std::vector<LayerTotals> layers;
};

void add_to_split(const TimedCommand& timed, TimeSplit& split) {
  const double startup_us = microseconds(timed.work_start_ns - timed.start_ns);
  const double work_us = microseconds(timed.end_ns - timed.work_start_ns);
  (timed.queue.kind == CommandKind::Host ? split.host_us : split.sync_us) += startup_us;
  if (timed.queue.kind == CommandKind::Host) {
    split.host_us += work_us;
  } else if (std::holds_alternative<Transfer>(timed.command->work)) {
    split.dma_us += work_us;
  } else {
    split.compute_us += work_us;
  }
}

void add_scaled(const TimeSplit& from, double scale, TimeSplit& to) {
  to.compute_us += from.compute_us * scale;
  to.dma_us += from.dma_us * scale;
  to.sync_us += from.sync_us * scale;
  to.host_us += from.host_us * scale;
}

// Returns when the path's first command started, if it had waited for another call.
std::optional<double> walk_path(const Timeline& timeline, int32_t call, EntryTotals& entry) {
  for (int32_t index = timeline.calls[call].last_to_end; index != kNoCommand;) {
    const TimedCommand& timed = timeline.commands[index];
    LayerTotals& layer = entry.layers[timed.command->layer];
    add_to_split(timed, layer.split);
    layer.path_limits.add(timed);
    if (call == entry.first_call) layer.on_path.take_in(timed);
    index = timed.cause;
    if (index == kNoCommand) break;
    if (timeline.commands[index].call != call) return timed.start_ns;
    const double signal_ns = timed.start_ns - timeline.commands[index].end_ns;
    layer.split.sync_us += microseconds(signal_ns);
    layer.path_limits.add(Limit::Sync, signal_ns);
  }
  return std::nullopt;
}

void add_commands(const Timeline& timeline, std::map<int32_t, EntryTotals>& entries) {
  for (const TimedCommand& timed : timeline.commands) {
    EntryTotals& entry = entries[timeline.calls[timed.call].entry];
    LayerTotals& layer = entry.layers[timed.command->layer];
    layer.macs += static_cast<double>(timed.macs);
    layer.energy_pj += timed.energy_pj;
    layer.all_limits.add(timed);
    if (timed.call == entry.first_call) layer.all.take_in(timed);
  }
  for (const DramTraffic& traffic : timeline.dram_traffic) {
    const TimedCommand& timed = timeline.commands[traffic.command];
    if (!is_engine_dma(timed.queue.kind)) continue;
    entries[timeline.calls[timed.call].entry].layers[timed.command->layer].dram_bytes +=
        static_cast<double>(traffic.bytes);
  }
}

LayerSummary summarise_layer(const Layer& layer, const LayerTotals& totals, double call_start_ns, double calls) {
  const Period& period = totals.on_path.empty() ? totals.all : totals.on_path;
  const LimitTimes& limits = totals.split.total_us() > 0 ? totals.path_limits : totals.all_limits;
  LayerSummary summary{.name = layer.name,
                       .kind = layer.kind,
                       .precision = layer.precision,
                       .weights = layer.weights,
                       .start_us = period.empty() ? 0 : microseconds(period.start_ns - call_start_ns),
                       .macs = totals.macs / calls,
                       .dram_bytes = totals.dram_bytes / calls,
                       .energy_j = joules(totals.energy_pj) / calls,
                       .limit = std::string(name_of(limits.largest()))};
  add_scaled(totals.split, 1 / calls, summary.split);
  summary.time_us = summary.split.total_us();
  return summary;
}

}  // namespace

void summarise_layers(const Executable& executable, const Timeline& timeline, Summary& summary) {
  std::map<int32_t, EntryTotals> entries;
  for (int32_t call = 0; call < summary.calls; ++call) {
    const TimedCall& timed = timeline.calls[call];
    EntryTotals& entry = entries.try_emplace(timed.entry, EntryTotals{call}).first->second;
    entry.layers.resize(executable.entries[timed.entry].layers.size());
    if (const std::optional<double> released_ns = walk_path(timeline, call, entry)) {
      summary.queued_us += (microseconds(*released_ns - timed.start_ns) - summary.driver_us / 2) / summary.calls;
    }
  }
  add_commands(timeline, entries);
  for (const auto& [id, entry] : entries) {
    // A layer that was joined with others has no commands of its own.
    std::vector<bool> has_commands(entry.layers.size());
    for (const Block& block : executable.entries[id].blocks) {
      for (const Command& command : block.commands) has_commands[command.layer] = true;
    }
    for (size_t layer = 0; layer < entry.layers.size(); ++layer) {
      if (!has_commands[layer]) continue;
      summary.layers.push_back(summarise_layer(executable.entries[id].layers[layer], entry.layers[layer],
                                               timeline.calls[entry.first_call].start_ns, summary.calls));
      add_scaled(summary.layers.back().split, 1, summary.split);
    }
  }
}

}  // namespace tilecast::profiler
