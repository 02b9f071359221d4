#include "profiler/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "isa/cost.h"
#include "profiler/energy.h"
#include "profiler/names.h"
#include "profiler/perfetto.h"
#include "profiler/period.h"
#include "profiler/sram.h"
#include "simulator/timing/dependencies.h"

namespace tilecast::profiler {
namespace {

// A start time and an end time.
constexpr double kProfileBytesPerCommand = 16;

// Every time is rounded on its own, never a duration, so what did not overlap still does not.
int64_t whole_ns(double time_ns) { return std::llround(time_ns); }

std::string side_text(const Target& target, const Transfer& transfer, bool source_side) {
  if (transfer.segments.empty()) return "dram";
  const Address& side =
      source_side ? transfer.segments.items().front().source : transfer.segments.items().front().destination;
  if (side.space == Space::Host) return "host";
  std::string text = fmt::format("{} of device {}", name_of(side.space == Space::Slot ? Space::Dram : side.space),
                                 side.chiplet / target.chiplets);
  if (has_chiplet_layout(target)) text += fmt::format(", chiplet {}", side.chiplet % target.chiplets);
  return text;
}

bool shows_collectives(const Part& part) {
  return part.executable->target.device_link.collectives &&
         std::ranges::any_of(part.timeline.commands, [](const TimedCommand& timed) {
           return timed.command->collective >= 0 && !timed.skipped;
         });
}

struct DeviceTracks {
  TrackId host = kNoTrack;
  TrackId workload = kNoTrack;
  TrackId ccl_workload = kNoTrack;
  TrackId ccl_command = kNoTrack;
  TrackId power = kNoTrack;
};

struct ChipletTracks {
  std::array<TrackId, kCommandKindCount> commands{};
  TrackId shared_use = kNoTrack;
  TrackId scratchpad_use = kNoTrack;
  TrackId dram_rate = kNoTrack;
};

// Devices of one kind, which all the parts for that target share.
struct System {
  std::vector<const Part*> parts;
  std::vector<DeviceTracks> devices;
  std::vector<ChipletTracks> chiplets;

  const Target& target() const { return parts[0]->executable->target; }
};

ChipletTracks add_chiplet(PerfettoWriter& writer, const Target& target, TrackId group, TrackId host) {
  ChipletTracks tracks;
  for (int index = 0; index < kCommandKindCount; ++index) {
    const auto kind = static_cast<CommandKind>(index);
    tracks.commands[index] = kind == CommandKind::Host ? host : writer.add_track(group, std::string(name_of(kind)));
  }
  tracks.shared_use = writer.add_counter(group, "SRAM in use (shared memory)", "bytes");
  if (target.has_scratchpads()) tracks.scratchpad_use = writer.add_counter(group, "SRAM in use (scratchpads)", "bytes");
  tracks.dram_rate = writer.add_counter(group, "DRAM bandwidth", "GB/s");
  return tracks;
}

void add_devices(PerfettoWriter& writer, const std::string& suffix, System& system) {
  int32_t devices = 0;
  bool collectives = false;
  for (const Part* part : system.parts) {
    devices = std::max(devices, part->executable->devices);
    collectives |= shows_collectives(*part);
  }
  const bool grouped = has_chiplet_layout(system.target());
  for (int32_t device = 0; device < devices; ++device) {
    const TrackId group = writer.add_track(kNoTrack, fmt::format("Device {}{}", device, suffix));
    DeviceTracks& tracks = system.devices.emplace_back();
    tracks.host = writer.add_track(group, std::string(name_of(CommandKind::Host)));
    tracks.workload = grouped ? writer.add_track(group, "Device Workload") : tracks.host;
    if (collectives) {
      tracks.ccl_workload = writer.add_track(group, "CCL Workload");
      tracks.ccl_command = writer.add_track(writer.add_track(group, "CCL"), "CCL Command");
    }
    for (int64_t chiplet = 0; chiplet < system.target().chiplets; ++chiplet) {
      const TrackId parent = grouped ? writer.add_track(group, fmt::format("Chiplet {}", chiplet)) : group;
      system.chiplets.push_back(add_chiplet(writer, system.target(), parent, tracks.host));
    }
    if (has_energy_figures(system.target())) tracks.power = writer.add_counter(group, "Power", "W");
  }
}

class SliceBuilder {
 public:
  SliceBuilder(const Part& part, const System& system)
      : part_(part),
        executable_(*part.executable),
        target_(executable_.target),
        timeline_(part.timeline),
        devices_(std::span(system.devices).first(executable_.devices)),
        chiplets_(system.chiplets) {}

  // `flows` counts those of the whole trace.
  std::vector<Slice> build(uint64_t& flows) && {
    add_commands();
    add_flows(flows);
    for (int32_t call = 0; call < std::ssize(timeline_.calls); ++call) add_call(call);
    if (shows_collectives(part_)) {
      for (const TimedVisit& visit : timeline_.visits) add_collectives(visit);
    }
    std::erase_if(slices_, [](const Slice& slice) { return slice.track == kNoTrack; });
    return std::move(slices_);
  }

 private:
  int64_t device_of(const TimedCommand& timed) const { return timed.queue.chiplet / target_.chiplets; }

  Slice& add_slice(TrackId track, const Period& period, std::string name, std::string_view category) {
    return slices_.emplace_back(
        Slice{track, whole_ns(period.start_ns), whole_ns(period.end_ns), std::move(name), category});
  }

  // Slice i is command i. A skipped command's slice has no track.
  void add_commands() {
    std::vector<std::string> names = command_names(part_);
    for (size_t index = 0; index < names.size(); ++index) {
      const TimedCommand& timed = timeline_.commands[index];
      const TrackId track = chiplets_[timed.queue.chiplet].commands[static_cast<size_t>(timed.queue.kind)];
      Slice& slice = add_slice(timed.skipped ? kNoTrack : track, {timed.start_ns, timed.end_ns},
                               std::move(names[index]), name_of(timed.queue.kind));
      slice.annotations.emplace_back("layer", layer_name(executable_, timeline_, timed));
      if (timed.queue.kind == CommandKind::Engines) {
        slice.annotations.emplace_back("macs", timed.macs);
      } else {
        slice.annotations.emplace_back("bytes", timed.bytes);
      }
      if (const auto* transfer = std::get_if<Transfer>(&timed.command->work)) {
        slice.annotations.emplace_back("src", side_text(target_, *transfer, true));
        slice.annotations.emplace_back("dst", side_text(target_, *transfer, false));
      }
      slice.annotations.emplace_back("limit", std::string(name_of(timed.limit)));
    }
  }

  void add_flows(uint64_t& flow) {
    for (const TimedVisit& visit : timeline_.visits) {
      const timing::Dependencies dependencies(*visit.block);
      for (int32_t index = 0; index < std::ssize(visit.block->commands); ++index) {
        for (const auto& edge : dependencies.successors(index)) {
          Slice& from = slices_[visit.first_command + index];
          Slice& to = slices_[visit.first_command + edge.to];
          if (!edge.is_wait || from.track == kNoTrack || to.track == kNoTrack) continue;
          from.flows_out.push_back(++flow);
          to.flows_in.push_back(flow);
        }
      }
    }
  }

  void add_call(int32_t call) {
    const TimedCall& timed_call = timeline_.calls[call];
    std::vector<Period> windows(devices_.size());
    std::vector<double> commands(devices_.size());
    for (int32_t index = timed_call.first_command; index < timed_call.end_command; ++index) {
      const TimedCommand& timed = timeline_.commands[index];
      if (timed.skipped || timed.queue.kind == CommandKind::Host) continue;
      windows[device_of(timed)].take_in(timed);
      ++commands[device_of(timed)];
    }
    for (size_t device = 0; device < devices_.size(); ++device) {
      if (!windows[device].empty()) {
        add_slice(devices_[device].workload, windows[device],
                  fmt::format("Device Workload_{}", part_.call_numbers[call]), "Workload");
      }
      if (!target_.has_host) continue;
      add_overhead(devices_[device].host, timed_call.end_ns, commands[device] * kProfileBytesPerCommand);
    }
  }

  // The host waits for the device, reads its counters back and decodes them.
  void add_overhead(TrackId host, double start_ns, double bytes) {
    const double waited_ns = start_ns + startup_ns(target_, CommandKind::DeviceSync) + target_.host_link.latency_ns;
    const double read_ns = waited_ns + transfer_ns(target_, CommandKind::ExternalHdma, LinkKind::Host, bytes);
    const double decoded_ns = read_ns + startup_ns(target_, CommandKind::Host) + bytes / target_.host.gb_per_s;
    constexpr std::string_view kCategory = "Profiling";
    if (has_chiplet_layout(target_)) {
      add_slice(host, {start_ns, waited_ns}, "Profile Wait", kCategory);
      add_slice(host, {waited_ns, read_ns}, "Profile Readback", kCategory);
      add_slice(host, {read_ns, decoded_ns}, "Profile Workload", kCategory);
    } else {
      add_slice(host, {start_ns, decoded_ns}, "Profiling Overhead", kCategory);
    }
  }

  void add_collectives(const TimedVisit& visit) {
    std::map<int32_t, Period> wholes;
    std::map<std::pair<int32_t, int64_t>, Period> parts;  // by collective and device
    for (const TimedCommand& timed :
         std::span(timeline_.commands).subspan(visit.first_command, visit.block->commands.size())) {
      if (timed.skipped || timed.command->collective < 0) continue;
      wholes[timed.command->collective].take_in(timed);
      parts[{timed.command->collective, device_of(timed)}].take_in(timed);
    }
    const Entry& entry = executable_.entries[timeline_.calls[visit.call].entry];
    for (const auto& [key, part] : parts) {
      const auto [collective, device] = key;
      const std::string name = fmt::format("{}_{}", part_.call_numbers[visit.call], entry.collectives[collective]);
      add_slice(devices_[device].ccl_workload, wholes[collective], name, "CCL Workload");
      add_slice(devices_[device].ccl_command, part, name, "CCL Command");
    }
  }

  const Part& part_;
  const Executable& executable_;
  const Target& target_;
  const Timeline& timeline_;
  std::span<const DeviceTracks> devices_;
  std::span<const ChipletTracks> chiplets_;
  std::vector<Slice> slices_;
};

template <typename Tracks>
void write_counter(PerfettoWriter& writer, const std::vector<Tracks>& owners, TrackId Tracks::*track,
                   std::vector<LevelChange> changes) {
  for (const Tracks& owner : owners) writer.set_counter(owner.*track, 0, 0);
  const auto place = [](const LevelChange& change) { return std::pair(change.chiplet, whole_ns(change.time_ns)); };
  std::ranges::stable_sort(changes, {},
                           [](const LevelChange& change) { return std::pair(change.chiplet, change.time_ns); });
  std::vector<double> levels(owners.size());
  for (size_t at = 0; at < changes.size(); ++at) {
    const auto [chiplet, time_ns] = place(changes[at]);
    levels[chiplet] += changes[at].change;
    if (at + 1 < changes.size() && place(changes[at + 1]) == place(changes[at])) continue;
    // Three decimals hide what rounding has left in the running sum.
    writer.set_counter(owners[chiplet].*track, time_ns, std::max(0.0, std::round(levels[chiplet] * 1e3) / 1e3));
  }
}

template <typename T>
void append(std::vector<T> from, std::vector<T>& to) {
  if (to.empty()) return to.swap(from);
  std::ranges::move(from, std::back_inserter(to));
}

void write_system(PerfettoWriter& writer, const System& system, uint64_t& flows) {
  std::vector<Slice> slices;
  for (const Part* part : system.parts) append(SliceBuilder(*part, system).build(flows), slices);
  std::ranges::stable_sort(slices, {}, &Slice::start_ns);
  for (const Slice& slice : slices) writer.add_slice(slice);

  SramUse sram;
  std::vector<LevelChange> dram_gb_per_s;
  for (const Part* part : system.parts) {
    SramUse use = trace_sram_use(*part->executable, part->timeline);
    append(std::move(use.shared), sram.shared);
    append(std::move(use.scratchpads), sram.scratchpads);
    append(part->timeline.dram_gb_per_s, dram_gb_per_s);
  }
  write_counter(writer, system.chiplets, &ChipletTracks::shared_use, std::move(sram.shared));
  if (system.target().has_scratchpads()) {
    write_counter(writer, system.chiplets, &ChipletTracks::scratchpad_use, std::move(sram.scratchpads));
  }
  write_counter(writer, system.chiplets, &ChipletTracks::dram_rate, std::move(dram_gb_per_s));
  if (!has_energy_figures(system.target())) return;
  std::vector<LevelChange> watts;
  for (const Part* part : system.parts) append(trace_power(*part->executable, part->timeline), watts);
  write_counter(writer, system.devices, &DeviceTracks::power, std::move(watts));
}

}  // namespace

std::string encode_trace(std::span<const Part> parts) {
  std::map<std::pair<std::string, int64_t>, System> systems;
  for (const Part& part : parts) {
    systems[{part.executable->target.name, part.executable->target.chiplets}].parts.push_back(&part);
  }
  PerfettoWriter writer;
  uint64_t flows = 0;
  for (auto& [key, system] : systems) {
    add_devices(writer, systems.size() == 1 ? "" : fmt::format(" ({})", key.first), system);
    write_system(writer, system, flows);
  }
  return std::move(writer).finish();
}

}  // namespace tilecast::profiler
