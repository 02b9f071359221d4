// How busy each chiplet and each device was.
#include <algorithm>
#include <utility>

#include "profiler/period.h"
#include "profiler/summarise.h"

namespace tilecast::profiler {
namespace {

// The time that lies in at least one of the periods.
double covered_us(std::vector<Period>& periods) {
  periods = merged(std::move(periods));
  return microseconds(total_ns(periods));
}

void add_usage(const UsageSummary& from, double count_scale, double time_scale, UsageSummary& to) {
  to.macs += from.macs * count_scale;
  to.dram_bytes += from.dram_bytes * count_scale;
  to.engines_us += from.engines_us * time_scale;
  to.dma_us += from.dma_us * time_scale;
  to.tensor_us += from.tensor_us * time_scale;
  to.vector_us += from.vector_us * time_scale;
}

// Summed over the calls.
struct ChipletTotals {
  UsageSummary usage;
  std::vector<Period> engine_periods;
  std::vector<Period> dma_periods;
};

std::vector<ChipletTotals> total_by_chiplet(const Executable& executable, const Timeline& timeline) {
  std::vector<ChipletTotals> chiplets(executable.devices * executable.target.chiplets);
  const auto engines = static_cast<double>(executable.target.engines());
  for (const TimedCommand& timed : timeline.commands) {
    ChipletTotals& chiplet = chiplets[timed.queue.chiplet];
    chiplet.usage.macs += static_cast<double>(timed.macs);
    chiplet.usage.tensor_us += microseconds(timed.unit_ns[static_cast<size_t>(Unit::Tensor)]) / engines;
    chiplet.usage.vector_us += microseconds(timed.unit_ns[static_cast<size_t>(Unit::Vector)]) / engines;
    if (timed.queue.kind == CommandKind::Engines) chiplet.engine_periods.push_back({timed.start_ns, timed.end_ns});
    if (is_engine_dma(timed.queue.kind)) chiplet.dma_periods.push_back({timed.start_ns, timed.end_ns});
  }
  for (const DramTraffic& traffic : timeline.dram_traffic) {
    if (is_engine_dma(timeline.commands[traffic.command].queue.kind)) {
      chiplets[traffic.chiplet].usage.dram_bytes += static_cast<double>(traffic.bytes);
    }
  }
  return chiplets;
}

}  // namespace

void summarise_usage(const Executable& executable, const Timeline& timeline, Summary& summary) {
  const auto per_device = static_cast<int32_t>(executable.target.chiplets);
  double dma_us = 0;
  double hidden_us = 0;
  for (ChipletTotals& totals : total_by_chiplet(executable, timeline)) {
    UsageSummary& usage = totals.usage;
    usage.engines_us = covered_us(totals.engine_periods);
    usage.dma_us = covered_us(totals.dma_periods);
    std::vector<Period> either = std::move(totals.dma_periods);
    either.insert(either.end(), totals.engine_periods.begin(), totals.engine_periods.end());
    dma_us += usage.dma_us;
    hidden_us += usage.engines_us + usage.dma_us - covered_us(either);
    summary.macs += usage.macs;
    summary.dram_bytes += usage.dram_bytes;

    const auto index = static_cast<int32_t>(summary.per_chiplet.size());
    if (index % per_device == 0) summary.per_device.push_back({.device = index / per_device, .chiplet = -1});
    summary.per_chiplet.push_back({.device = index / per_device, .chiplet = index % per_device});
    add_usage(usage, 1.0 / summary.calls, 1.0 / summary.calls, summary.per_chiplet.back());
    add_usage(summary.per_chiplet.back(), 1, 1.0 / per_device, summary.per_device.back());
  }
  summary.macs /= summary.calls;
  summary.dram_bytes /= summary.calls;
  summary.dma_hidden = dma_us > 0 ? std::clamp(hidden_us / dma_us, 0.0, 1.0) : 0;
}

}  // namespace tilecast::profiler
