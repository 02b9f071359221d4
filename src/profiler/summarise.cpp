#include "profiler/summarise.h"

#include <algorithm>
#include <set>
#include <utility>

#include "host_ops/table.h"
#include "isa/cost.h"
#include "profiler/energy.h"
#include "profiler/names.h"
#include "profiler/period.h"

namespace tilecast::profiler {
namespace {

// An entry cannot know its compulsory bytes in these: the weights of whichever experts a call chooses.
bool fetches_chosen_weights(const Executable& executable, const TimedCommand& timed) {
  if (timed.queue.kind != CommandKind::NeuralDma) return false;
  const std::vector<Segment>& segments = std::get<Transfer>(timed.command->work).segments.items();
  return !segments.empty() && segments[0].offsets && segments[0].source.space == Space::Dram &&
         segments[0].source.offset < executable.chiplets[timed.queue.chiplet % executable.chiplets.size()].state_offset;
}

void summarise_calls(const Executable& executable, const Timeline& timeline, Summary& summary) {
  double last_return_ns = 0;
  summary.stage_us.resize(executable.stages);
  for (const TimedCall& call : timeline.calls) {
    Period window;
    for (int32_t index = call.first_command; index < call.end_command; ++index) {
      const TimedCommand& timed = timeline.commands[index];
      if (timed.skipped) continue;
      if (fetches_chosen_weights(executable, timed)) summary.compulsory_bytes += static_cast<double>(timed.bytes);
      if (timed.queue.kind == CommandKind::Host) {
        summary.host_us += microseconds(timed.end_ns - timed.start_ns);
      } else {
        window.take_in(timed);
      }
    }
    summary.device_us += microseconds(window.length_ns());
    summary.latency_us += microseconds(call.end_ns - call.start_ns);
    summary.compulsory_bytes += static_cast<double>(executable.entries[call.entry].compulsory_bytes);
    for (size_t stage = 0; stage < call.stage_ns.size(); ++stage)
      summary.stage_us[stage] += microseconds(call.stage_ns[stage]) / summary.calls;
    last_return_ns = std::max(last_return_ns, call.end_ns);
  }
  for (double* total : {&summary.host_us, &summary.device_us, &summary.latency_us, &summary.compulsory_bytes}) {
    *total /= summary.calls;
  }
  summary.calls_per_s = last_return_ns > 0 ? summary.calls * 1e9 / last_return_ns : 0;
}

// Each visit of a block takes its floor again, but its weights might have stayed.
void summarise_visits(const Timeline& timeline, Summary& summary) {
  std::set<std::pair<int32_t, const Block*>> visited;
  for (const TimedVisit& visit : timeline.visits) {
    summary.floor_us += microseconds(visit.block->floor_ns) / summary.calls;
    if (visit.block->compulsory_bytes > 0 && visited.emplace(visit.call, visit.block).second) {
      summary.compulsory_bytes += static_cast<double>(visit.block->compulsory_bytes) / summary.calls;
    }
  }
}

void summarise_commands(const Executable& executable, const Timeline& timeline, Summary& summary) {
  std::array<double, kCommandKindCount> counts{};
  for (const TimedCommand& timed : timeline.commands) {
    if (timed.skipped) continue;
    ++counts[static_cast<size_t>(timed.queue.kind)];
    const auto* work = std::get_if<HostOp>(&timed.command->work);
    if (work == nullptr || work->op == HostOp::kConvert || work->op == HostOp::kWorker) continue;
    const host::Definition* op = host::find_op(work->op);
    if (op != nullptr && op->reason.empty()) continue;
    const std::string& layer = layer_name(executable, timeline, timed);
    const auto is_double = [](const HostTensor& tensor) { return tensor.format == Format::F64; };
    std::string_view reason = op != nullptr ? op->reason : "";
    if (std::ranges::any_of(work->inputs, is_double) || std::ranges::any_of(work->outputs, is_double)) {
      reason = "it is in float64, which the engines lack";
    }
    if (summary.host_reasons.emplace(layer, reason).second) summary.host_ops.push_back(layer);
  }
  for (int kind = 0; kind < kCommandKindCount; ++kind) {
    if (counts[kind] > 0)
      summary.commands.emplace(name_of(static_cast<CommandKind>(kind)), counts[kind] / summary.calls);
  }
}

void list_unquantised_ops(const Executable& executable, Summary& summary) {
  if (size_bytes(executable.precision) > 1) return;
  for (const LayerSummary& layer : summary.layers) {
    if (layer.precision && size_bytes(*layer.precision) > 1) summary.unquantised_ops.push_back(layer.name);
  }
}

void add_roofline(const Executable& executable, Summary& summary) {
  const Target& target = executable.target;
  // A call works on one stage at a time.
  const auto chiplets = static_cast<double>(mesh_of(executable).tensor * target.chiplets);
  const double engines = chiplets * static_cast<double>(target.engines());
  const double peak_macs = engines * peak_macs_per_ns(target, executable.precision);
  const double peak_bytes = chiplets * target.dram.gb_per_s;
  double compute_ns = 0;
  for (const LayerSummary& layer : summary.layers) {
    const double peak = peak_macs_per_ns(target, layer.precision.value_or(executable.precision));
    if (peak > 0) compute_ns += layer.macs / (engines * peak);
  }
  const double memory_ns = summary.compulsory_bytes / peak_bytes;
  summary.peak_macs_per_us = peak_macs / microseconds(1);
  summary.peak_dram_bytes_per_us = peak_bytes / microseconds(1);
  summary.bound_us = microseconds(std::max(compute_ns, memory_ns));
  summary.reference_us =
      microseconds(std::max(compute_ns / target.engine.mac_sustained, memory_ns / target.dram.sustained));
  // Only a call knows its lengths and its experts. The reference time covers them, but may overstate what is needed: it
  // counts all of an input of which a part is read, and the vector unit's MACs.
  const double tensor_us = std::ranges::max(summary.per_chiplet, {}, &UsageSummary::tensor_us).tensor_us;
  const double needed_ns = std::min(summary.compulsory_bytes, summary.dram_bytes) / peak_bytes / target.dram.sustained;
  summary.floor_us = std::max({summary.floor_us, microseconds(needed_ns),
                               std::min(microseconds(compute_ns / target.engine.mac_sustained), tensor_us)});
}

}  // namespace

Summary summarise(const Executable& executable, const Timeline& timeline) {
  Summary summary{.target = executable.target.name,
                  .calibrated = executable.target.calibrated,
                  .precision = std::string(precision_name(executable.precision)),
                  .devices = executable.devices,
                  .parallel = mesh_of(executable),
                  .calls = static_cast<int32_t>(timeline.calls.size()),
                  .in_flight = timeline.in_flight,
                  .driver_us = driver_us(executable, timeline.calls.front().entry)};
  summarise_calls(executable, timeline, summary);
  summarise_visits(timeline, summary);
  summarise_commands(executable, timeline, summary);
  summarise_layers(executable, timeline, summary);
  summarise_usage(executable, timeline, summary);
  summarise_energy(executable, timeline, summary);
  list_unquantised_ops(executable, summary);
  add_roofline(executable, summary);
  return summary;
}

}  // namespace tilecast::profiler
