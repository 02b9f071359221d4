#include "profiler/findings.h"

#include <algorithm>
#include <optional>

#include "support/error.h"
#include "support/thread_pool.h"

namespace tilecast::profiler {
namespace {

constexpr double kLeastGain = 0.01;

// Only rates and latencies change, since sizes and counts would call for another compilation.
struct Experiment {
  std::string cause;
  std::string change;
  double factor = 1;
  std::vector<std::string> keys;
};

std::vector<Experiment> experiments_for(std::span<const Stretch> stretches) {
  std::vector<Experiment> experiments = {
      {"Waiting for DRAM", "twice the DRAM rate", 2, {"dram.gb_per_s"}},
      {"Arithmetic in the engines", "twice the clock", 2, {"clock_ghz"}},
      {"Vector work", "twice the vector lanes", 2, {"engine.vector_lanes"}},
      {"Moving data on the chip",
       "twice the SRAM rates",
       2,
       {"engine.scratchpad_gb_per_s", "engine.port_gb_per_s", "shared_memory.gb_per_s"}},
      {"Starting commands and signalling",
       "half the start-up and sync times",
       0.5,
       {"engine.startup_ns", "dma.startup_ns", "dram.latency_ns", "command_processor.startup_ns", "sync.local_ns",
        "sync.chiplet_ns", "sync.device_ns"}},
      {"Copies to and from the host", "twice the host link's rate", 2, {"host_link.gb_per_s"}},
      {"Work on the host", "a host twice as fast", 2, {"host.gb_per_s", "host.ops_per_ns"}},
      {"The driver", "half its fixed cost per call", 0.5, {"host.call_us"}},
  };
  if (std::ranges::any_of(stretches, [](const Stretch& each) { return each.executable->target.chiplets > 1; })) {
    experiments.push_back({"Copies between chiplets", "twice the die link's rate", 2, {"die_link.gb_per_s"}});
  }
  if (std::ranges::any_of(stretches, [](const Stretch& each) { return each.executable->devices > 1; })) {
    experiments.push_back({"Copies between devices", "twice the device link's rate", 2, {"device_link.gb_per_s"}});
    experiments.push_back({"Round trips between devices", "half the link's latency", 0.5, {"device_link.latency_ns"}});
  }
  return experiments;
}

std::map<std::string, TargetValue> overrides_for(const Target& target, const Experiment& experiment) {
  std::map<std::string, TargetValue> overrides;
  for (const std::string& key : experiment.keys) {
    const auto setting = std::ranges::find(target.settings, key, &Target::Setting::key);
    if (setting == target.settings.end()) continue;  // the chip lacks that part
    if (setting->value == TargetValue(0.0)) continue;
    if (const auto* count = std::get_if<int64_t>(&setting->value)) {
      overrides[key] = static_cast<int64_t>(static_cast<double>(*count) * experiment.factor);
    } else {
      overrides[key] = std::get<double>(setting->value) * experiment.factor;
    }
  }
  return overrides;
}

std::string layer_that_gains_most(const Summary& before, const Summary& after) {
  std::string name;
  double most_us = before.driver_us - after.driver_us;
  for (size_t layer = 0; layer < before.layers.size(); ++layer) {
    const double gain_us = before.layers[layer].time_us - after.layers[layer].time_us;
    if (gain_us <= most_us) continue;
    most_us = gain_us;
    name = before.layers[layer].name;
  }
  return name;
}

// Nothing, if the change would take a key out of its range.
std::optional<Target> changed_target(const Target& target, const std::map<std::string, TargetValue>& overrides) {
  try {
    return with_overrides(target, overrides);
  } catch (const Error&) {
    return std::nullopt;
  }
}

Finding measure(std::vector<Stretch> stretches, const Summary& before, const Experiment& experiment) {
  Finding finding{experiment.cause, experiment.change, overrides_for(stretches[0].executable->target, experiment)};
  if (before.latency_us <= 0 || finding.overrides.empty()) return finding;
  std::map<const Executable*, Executable> changed;
  for (Stretch& stretch : stretches) {
    const auto [copy, is_new] = changed.try_emplace(stretch.executable, *stretch.executable);
    stretch.executable = &copy->second;
    if (!is_new) continue;
    std::optional<Target> target = changed_target(copy->second.target, overrides_for(copy->second.target, experiment));
    if (!target) return finding;
    copy->second.target = std::move(*target);
  }
  const Summary after = summarise(time_stretches(stretches, before.in_flight));
  finding.latency_us = after.latency_us;
  finding.gain = 1 - after.latency_us / before.latency_us;
  finding.layer = layer_that_gains_most(before, after);
  return finding;
}

}  // namespace

std::vector<Finding> measure_findings(std::span<const Stretch> stretches, const Summary& summary) {
  const std::vector<Experiment> experiments = experiments_for(stretches);
  std::vector<Finding> findings(experiments.size());
  // Each thread holds a copy of the commands and a timeline.
  constexpr int kMostThreads = 4;
  ThreadPool pool(std::min(available_threads(), kMostThreads));
  pool.for_each(std::ssize(experiments), [&](int64_t index) {
    findings[index] = measure({stretches.begin(), stretches.end()}, summary, experiments[index]);
  });
  std::erase_if(findings, [](const Finding& finding) { return finding.gain < kLeastGain; });
  std::ranges::stable_sort(findings, std::greater<>(), &Finding::gain);
  return findings;
}

}  // namespace tilecast::profiler
