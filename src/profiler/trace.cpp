#include "profiler/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "isa/cost.h"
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
  const Address& side = source_side ? transfer.segments.front().source : transfer.segments.front().destination;
  if (side.space == Space::Host) return "host";
  std::string text = fmt::format("{} of device {}", name_of(side.space == Space::Slot ? Space::Dram : side.space),
                                 side.chiplet / target.chiplets);
  if (has_chiplet_layout(target)) text += fmt::format(", chiplet {}", side.chiplet % target.chiplets);
  return text;
}

class TraceBuilder {
 public:
  TraceBuilder(const Executable& executable, const Timeline& timeline)
      : executable_(executable), target_(executable.target), timeline_(timeline) {}

  std::string encode() && {
    const bool collectives =
        target_.device_link.collectives && std::ranges::any_of(timeline_.commands, [](const TimedCommand& timed) {
          return timed.command->collective >= 0 && !timed.skipped;
        });
    for (int32_t device = 0; device < executable_.devices; ++device) add_device(device, collectives);
    add_commands();
    add_flows();
    for (int32_t call = 0; call < std::ssize(timeline_.calls); ++call) add_call(call);
    if (collectives) {
      for (const TimedVisit& visit : timeline_.visits) add_collectives(visit);
    }
    std::erase_if(slices_, [](const Slice& slice) { return slice.track == kNoTrack; });
    std::ranges::stable_sort(slices_, {}, &Slice::start_ns);
    for (const Slice& slice : slices_) writer_.add_slice(slice);

    SramUse sram = trace_sram_use(executable_, timeline_);
    write_counter(&ChipletTracks::shared_use, std::move(sram.shared));
    write_counter(&ChipletTracks::scratchpad_use, std::move(sram.scratchpads));
    write_counter(&ChipletTracks::dram_rate, timeline_.dram_gb_per_s);
    return std::move(writer_).finish();
  }

 private:
  struct DeviceTracks {
    TrackId host = kNoTrack;
    TrackId workload = kNoTrack;
    TrackId ccl_workload = kNoTrack;
    TrackId ccl_command = kNoTrack;
  };
  struct ChipletTracks {
    std::array<TrackId, kCommandKindCount> commands{};
    TrackId shared_use = kNoTrack;
    TrackId scratchpad_use = kNoTrack;
    TrackId dram_rate = kNoTrack;
  };

  int64_t device_of(const TimedCommand& timed) const { return timed.queue.chiplet / target_.chiplets; }

  void add_device(int32_t device, bool collectives) {
    const TrackId group = writer_.add_track(kNoTrack, fmt::format("Device {}", device));
    const bool grouped = has_chiplet_layout(target_);
    DeviceTracks& tracks = devices_.emplace_back();
    tracks.host = writer_.add_track(group, std::string(name_of(CommandKind::Host)));
    tracks.workload = grouped ? writer_.add_track(group, "Device Workload") : tracks.host;
    if (collectives) {
      tracks.ccl_workload = writer_.add_track(group, "CCL Workload");
      tracks.ccl_command = writer_.add_track(writer_.add_track(group, "CCL"), "CCL Command");
    }
    for (int64_t chiplet = 0; chiplet < target_.chiplets; ++chiplet) {
      add_chiplet(grouped ? writer_.add_track(group, fmt::format("Chiplet {}", chiplet)) : group, tracks.host);
    }
  }

  void add_chiplet(TrackId group, TrackId host) {
    ChipletTracks& tracks = chiplets_.emplace_back();
    for (int index = 0; index < kCommandKindCount; ++index) {
      const auto kind = static_cast<CommandKind>(index);
      tracks.commands[index] = kind == CommandKind::Host ? host : writer_.add_track(group, std::string(name_of(kind)));
    }
    tracks.shared_use = writer_.add_counter(group, "SRAM in use (shared memory)", "bytes");
    tracks.scratchpad_use = writer_.add_counter(group, "SRAM in use (scratchpads)", "bytes");
    tracks.dram_rate = writer_.add_counter(group, "DRAM bandwidth", "GB/s");
  }

  Slice& add_slice(TrackId track, const Period& period, std::string name, std::string_view category) {
    return slices_.emplace_back(
        Slice{track, whole_ns(period.start_ns), whole_ns(period.end_ns), std::move(name), category});
  }

  // Slice i is command i. A skipped command's slice has no track.
  void add_commands() {
    std::vector<std::string> names = command_names(executable_, timeline_);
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

  void add_flows() {
    uint64_t flow = 0;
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
        add_slice(devices_[device].workload, windows[device], fmt::format("Device Workload_{}", call), "Workload");
      }
      add_overhead(devices_[device].host, timed_call.end_ns, commands[device] * kProfileBytesPerCommand);
    }
  }

  // The host waits for the device, reads its counters back and decodes them.
  void add_overhead(TrackId host, double start_ns, double bytes) {
    const double waited_ns = start_ns + startup_ns(target_, CommandKind::DeviceSync) + target_.host_link.latency_ns;
    const double read_ns =
        waited_ns + startup_ns(target_, CommandKind::ExternalHdma) + bytes / host_link_bytes_per_ns(target_);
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
      const std::string name = fmt::format("{}_{}", visit.call, entry.collectives[collective]);
      add_slice(devices_[device].ccl_workload, wholes[collective], name, "CCL Workload");
      add_slice(devices_[device].ccl_command, part, name, "CCL Command");
    }
  }

  void write_counter(TrackId ChipletTracks::*track, std::vector<LevelChange> changes) {
    for (const ChipletTracks& chiplet : chiplets_) writer_.set_counter(chiplet.*track, 0, 0);
    const auto place = [](const LevelChange& change) { return std::pair(change.chiplet, whole_ns(change.time_ns)); };
    std::ranges::stable_sort(changes, {},
                             [](const LevelChange& change) { return std::pair(change.chiplet, change.time_ns); });
    std::vector<double> levels(chiplets_.size());
    for (size_t at = 0; at < changes.size(); ++at) {
      const auto [chiplet, time_ns] = place(changes[at]);
      levels[chiplet] += changes[at].change;
      if (at + 1 < changes.size() && place(changes[at + 1]) == place(changes[at])) continue;
      // Three decimals hide what rounding has left in the running sum.
      writer_.set_counter(chiplets_[chiplet].*track, time_ns, std::max(0.0, std::round(levels[chiplet] * 1e3) / 1e3));
    }
  }

  const Executable& executable_;
  const Target& target_;
  const Timeline& timeline_;
  PerfettoWriter writer_;
  std::vector<DeviceTracks> devices_;
  std::vector<ChipletTracks> chiplets_;
  std::vector<Slice> slices_;
};

}  // namespace

std::string encode_trace(const Executable& executable, const Timeline& timeline) {
  return TraceBuilder(executable, timeline).encode();
}

}  // namespace tilecast::profiler
