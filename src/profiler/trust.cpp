// A small change to a rate or a delay moves the latency by the part of the critical path that it paces. So one walk of
// that path prices every key, and nothing is timed again.
#include "profiler/trust.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "isa/cost.h"
#include "target/keys.h"

namespace tilecast::profiler {
namespace {

constexpr double kLeastShare = 0.01;
constexpr size_t kMostReliances = 8;
// A measured range also speaks for what lies just beyond it.
constexpr double kRangeMargin = 2;

class PathByKey {
 public:
  explicit PathByKey(const Target& target) : target_(target) {}

  void add(std::initializer_list<std::string_view> keys, double ns) {
    for (const std::string_view key : keys) ns_[key] += ns;
  }

  void add_signal(const Queue& from, const Queue& to, double ns) {
    if (from.kind == CommandKind::Host || to.kind == CommandKind::Host) return add({"host_link.latency_ns"}, ns);
    if (from.kind == CommandKind::NeuralDma || from.kind == CommandKind::TaskDma) {
      const double landing_ns = std::min(ns, target_.dram.latency_ns);
      add({"dram.latency_ns"}, landing_ns);
      ns -= landing_ns;
    }
    if (from.chiplet == to.chiplet) return add({"sync.local_ns"}, ns);
    const bool same_device = from.chiplet / target_.chiplets == to.chiplet / target_.chiplets;
    add({same_device ? "sync.chiplet_ns" : "sync.device_ns"}, ns);
  }

  void add_command(const TimedCommand& timed) {
    if (timed.skipped) return;
    add_startup(timed.queue.kind, timed.work_start_ns - timed.start_ns);
    const double work_ns = timed.end_ns - timed.work_start_ns;
    if (const auto* work = std::get_if<EngineWork>(&timed.command->work)) {
      add_engines(timed, std::ssize(work->launches), work_ns);
    } else if (const auto* op = std::get_if<HostOp>(&timed.command->work)) {
      const double bytes_ns = std::min(work_ns, real(timed.bytes) / target_.host.gb_per_s);
      add({"host.gb_per_s"}, bytes_ns);
      add({"host.ops_per_ns"}, std::min(work_ns - bytes_ns, real(op->operations) / target_.host.ops_per_ns));
    } else if (std::holds_alternative<Transfer>(timed.command->work)) {
      add_transfer(timed, work_ns);
    } else if (target_.command_processor.launch_ns > 0) {
      add({"command_processor.launch_ns"}, work_ns - std::fmod(work_ns, target_.command_processor.launch_ns));
    }
  }

  double ns_of(std::string_view key) const {
    const auto found = ns_.find(key);
    return found == ns_.end() ? 0 : found->second;
  }

 private:
  void add_startup(CommandKind kind, double ns) {
    using enum CommandKind;
    if (kind == Host) return add({"host.startup_ns"}, ns);
    if (kind == Engines) return add({"engine.startup_ns"}, ns);
    if (kind == DeviceSync || kind == GeneralCompute) return add({"command_processor.startup_ns"}, ns);
    const double dma_ns = std::min(ns, target_.dma.startup_ns);
    add({"dma.startup_ns"}, dma_ns);
    add({kind == ExternalHdma ? "host_link.latency_ns" : "device_link.latency_ns"}, ns - dma_ns);
  }

  // The busiest unit is never hidden. The others share what is left of the command's time.
  void add_engines(const TimedCommand& timed, int64_t engines, double work_ns) {
    std::array<double, kUnitCount> ns = timed.unit_ns;
    double all_ns = 0;
    for (double& each : ns) all_ns += each /= real(std::max<int64_t>(engines, 1));
    if (all_ns <= 0) return;
    double& busiest_ns = *std::ranges::max_element(ns);
    const double stretch = std::max(1.0, work_ns / all_ns);  // some engines had more to do than others
    const double exposed = all_ns > busiest_ns ? std::clamp((work_ns - busiest_ns) / (all_ns - busiest_ns), 0., 1.) : 0;
    for (double& each : ns) each *= stretch * (&each == &busiest_ns ? 1 : exposed);

    // The clock and the array's shape are left out: together they make the peak rate, which is published.
    add({"engine.mac_sustained"}, ns[static_cast<size_t>(Unit::Tensor)]);
    add({target_.engine.vector_sustained < 1 ? "engine.vector_sustained" : "engine.vector_lanes"},
        ns[static_cast<size_t>(Unit::Vector)]);
    const double ports_ns = ns[static_cast<size_t>(Unit::LoadStore)];
    const double all_ports = target_.engine.port_gb_per_s * real(engines);
    if (all_ports <= target_.shared_memory.gb_per_s) add({"engine.port_gb_per_s"}, ports_ns);
    if (all_ports >= target_.shared_memory.gb_per_s) add({"shared_memory.gb_per_s"}, ports_ns);
  }

  void add_transfer(const TimedCommand& timed, double ns) {
    switch (timed.limit) {
      case Limit::Dram:
        return add({"dram.gb_per_s", "dram.sustained"}, ns);
      case Limit::DieLink:
        return add({"die_link.gb_per_s"}, ns);
      case Limit::HostLink:
        return add({"host_link.gb_per_s", "host_link.sustained"}, ns);
      case Limit::DeviceLink:
        return add({"device_link.gb_per_s", "device_link.sustained"}, ns);
      case Limit::Ports:
        return add(
            {timed.queue.kind == CommandKind::NeuralDma ? "engine.scratchpad_gb_per_s" : "shared_memory.gb_per_s"}, ns);
      default:
        return;
    }
  }

  const Target& target_;
  std::map<std::string_view, double> ns_;
};

PathByKey walk_paths(const Executable& executable, const Timeline& timeline) {
  PathByKey path(executable.target);
  for (const TimedCall& call : timeline.calls) {
    path.add({"host.call_us"}, driver_us(executable, call.entry) * 1000);
    const auto is_own = [&](int32_t index) { return index >= call.first_command && index < call.end_command; };
    for (int32_t index = call.last_to_end; is_own(index); index = timeline.commands[index].cause) {
      const TimedCommand& timed = timeline.commands[index];
      path.add_command(timed);
      if (!is_own(timed.cause)) continue;
      const TimedCommand& cause = timeline.commands[timed.cause];
      path.add_signal(cause.queue, timed.queue, timed.start_ns - cause.end_ns);
    }
  }
  return path;
}

bool is_uncertain(const Target::Setting& setting) {
  return setting.provenance == Provenance::Assumed ||
         (setting.provenance == Provenance::Fitted && setting.source.starts_with("weakly"));
}

bool lists(const std::string& list, std::string_view word) {
  std::string items = "," + list + ",";
  std::erase(items, ' ');
  return list == "any" || items.find(fmt::format(",{},", word)) != std::string::npos;
}

std::string stack_of(const Executable& executable) {
  const auto metadata = nlohmann::json::parse(executable.metadata, nullptr, false);
  const nlohmann::json::json_pointer file("/llm/stack");
  if (!metadata.contains(file) || !metadata[file].is_string()) return "";
  for (const Target::Setting& setting : parse_settings(metadata[file].get<std::string>(), "its stack")) {
    if (const auto* name = std::get_if<std::string>(&setting.value); name != nullptr && setting.key == "name")
      return *name;
  }
  return "";
}

ValidationSummary compare_with_validated(const Executable& executable, const Summary& summary) {
  const Target::Validation& range = executable.target.validation;
  ValidationSummary validation{range.points, range.median_error, range.p90_error};
  std::vector<std::string>& outside = validation.outside;
  if (summary.latency_us < range.shortest_us / kRangeMargin ||
      (range.longest_us > 0 && summary.latency_us > range.longest_us * kRangeMargin)) {
    outside.push_back(fmt::format("calls took {} to {} us", range.shortest_us, range.longest_us));
  }
  if (range.most_devices > 0 && summary.devices > range.most_devices) {
    outside.push_back(
        fmt::format("no call had more than {} device{}", range.most_devices, range.most_devices == 1 ? "" : "s"));
  }
  if (!lists(range.precisions, summary.precision)) outside.push_back("no call was in " + summary.precision);
  if (range.stack != "any" && !lists(range.stack, stack_of(executable))) {
    outside.push_back("every call was a language model's step under " + range.stack);
  }
  return validation;
}

}  // namespace

void rank_reliances(double latency_us, std::vector<Reliance>& reliances) {
  std::erase_if(reliances, [&](const Reliance& each) { return each.time_us <= kLeastShare * latency_us; });
  std::ranges::stable_sort(reliances, std::greater<>(), &Reliance::time_us);
  if (reliances.size() > kMostReliances) reliances.resize(kMostReliances);
}

void summarise_trust(const Executable& executable, const Timeline& timeline, Summary& summary) {
  const Target& target = executable.target;
  const PathByKey path = walk_paths(executable, timeline);
  for (const Target::Setting& setting : target.settings) {
    const double time_us = microseconds(path.ns_of(setting.key)) / summary.calls;
    if (time_us > 0 && is_uncertain(setting)) summary.rests_on.push_back({setting, time_us});
  }
  rank_reliances(summary.latency_us, summary.rests_on);
  if (target.calibrated && target.validation.points > 0)
    summary.validation = compare_with_validated(executable, summary);
}

}  // namespace tilecast::profiler
