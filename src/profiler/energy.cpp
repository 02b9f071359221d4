#include "profiler/energy.h"

#include <array>
#include <string_view>
#include <utility>

#include "isa/activity.h"
#include "profiler/period.h"

namespace tilecast::profiler {
namespace {

constexpr std::array<std::string_view, kActivityCount> kParts = {"tensor_j", "tensor_j", "tensor_j", "tensor_j",
                                                                 "vector_j", "sram_j",   "sram_j",   "dram_j",
                                                                 "link_j",   "link_j",   "link_j"};

// When the devices draw idle power: other executables' calls may lie between these.
std::vector<Period> call_periods(const Timeline& timeline) {
  std::vector<Period> periods;
  periods.reserve(timeline.calls.size());
  for (const TimedCall& call : timeline.calls) periods.push_back({call.start_ns, call.end_ns});
  return merged(std::move(periods));
}

// When each device has a command running.
std::vector<std::vector<Period>> busy_periods(const Executable& executable, const Timeline& timeline) {
  std::vector<std::vector<Period>> devices(executable.devices);
  for (const TimedCommand& timed : timeline.commands) {
    if (timed.queue.kind == CommandKind::Host) continue;
    devices[timed.queue.chiplet / executable.target.chiplets].push_back({timed.start_ns, timed.end_ns});
  }
  for (std::vector<Period>& periods : devices) periods = merged(std::move(periods));
  return devices;
}

double seconds(const std::vector<Period>& periods) { return total_ns(periods) * 1e-9; }

}  // namespace

void summarise_energy(const Executable& executable, const Timeline& timeline, Summary& summary) {
  const Target& target = executable.target;
  if (!has_energy_figures(target)) return;
  EnergySummary& energy = summary.energy.emplace();
  energy.span_s = seconds(call_periods(timeline)) / summary.calls;
  for (size_t at = 0; at < kActivityCount; ++at) {
    const auto activity = static_cast<Activity>(at);
    energy.split_j[std::string(kParts[at])] +=
        joules(timeline.activity[activity] * unit_pj(target, activity)) / summary.calls;
  }
  const double idle_j = energy.split_j["idle_j"] = target.energy.idle_w * executable.devices * energy.span_s;
  double& busy_j = energy.split_j["busy_j"];
  if (target.energy.busy_w > 0) {
    for (const std::vector<Period>& periods : busy_periods(executable, timeline)) {
      busy_j += target.energy.busy_w * seconds(periods) / summary.calls;
    }
  }
  const double layers_us = summary.split.total_us();
  if (layers_us <= 0) return;
  for (LayerSummary& layer : summary.layers) layer.energy_j += (idle_j + busy_j) * layer.time_us / layers_us;
}

std::vector<LevelChange> trace_power(const Executable& executable, const Timeline& timeline) {
  const Target& target = executable.target;
  std::vector<LevelChange> changes;
  const auto draw = [&](int64_t device, const Period& period, double watts) {
    changes.push_back({period.start_ns, static_cast<int32_t>(device), watts});
    changes.push_back({period.end_ns, static_cast<int32_t>(device), -watts});
  };
  const std::vector<Period> calls = call_periods(timeline);
  const std::vector<std::vector<Period>> busy = busy_periods(executable, timeline);
  for (int32_t device = 0; device < executable.devices; ++device) {
    for (const Period& period : calls) draw(device, period, target.energy.idle_w);
    for (const Period& period : busy[device]) draw(device, period, target.energy.busy_w);
  }
  for (const TimedCommand& timed : timeline.commands) {
    const Period work{timed.work_start_ns, timed.end_ns};
    if (timed.energy_pj <= 0 || work.length_ns() <= 0) continue;
    draw(timed.queue.chiplet / target.chiplets, work, joules(timed.energy_pj) / (work.length_ns() * 1e-9));
  }
  return changes;
}

}  // namespace tilecast::profiler
