#include "profiler/parts.h"

#include <algorithm>
#include <array>

#include "profiler/summarise.h"
#include "profiler/trust.h"

namespace tilecast::profiler {
namespace {

void append(const Timeline& from, double start_ns, Timeline& to) {
  const auto calls = static_cast<int32_t>(to.calls.size());
  const auto commands = static_cast<int32_t>(to.commands.size());
  const auto moved = [&](int32_t command) { return command == kNoCommand ? command : command + commands; };
  to.in_flight = std::max(to.in_flight, from.in_flight);
  for (TimedCall call : from.calls) {
    for (int32_t* command : {&call.first_command, &call.end_command, &call.last_to_end}) *command = moved(*command);
    for (double* time_ns : {&call.start_ns, &call.end_ns}) *time_ns += start_ns;
    to.calls.push_back(call);
  }
  for (TimedVisit visit : from.visits) {
    visit.call += calls;
    visit.first_command += commands;
    to.visits.push_back(visit);
  }
  for (TimedCommand timed : from.commands) {
    timed.call += calls;
    timed.cause = moved(timed.cause);
    for (double* time_ns : {&timed.start_ns, &timed.work_start_ns, &timed.end_ns}) *time_ns += start_ns;
    to.commands.push_back(timed);
  }
  for (const TimedEngines& engines : from.engines) to.engines.emplace_back(engines).command += commands;
  for (const DramTraffic& traffic : from.dram_traffic) to.dram_traffic.emplace_back(traffic).command += commands;
  for (const LevelChange& change : from.dram_gb_per_s) to.dram_gb_per_s.emplace_back(change).time_ns += start_ns;
  to.replica_blocks.insert(to.replica_blocks.end(), from.replica_blocks.begin(), from.replica_blocks.end());
  to.activity.add(from.activity);
}

double end_ns(const Timeline& timeline) {
  double end_ns = 0;
  for (const TimedCall& call : timeline.calls) end_ns = std::max(end_ns, call.end_ns);
  return end_ns;
}

constexpr std::array kSummaryMeans = {&Summary::latency_us,       &Summary::driver_us, &Summary::queued_us,
                                      &Summary::device_us,        &Summary::host_us,   &Summary::bound_us,
                                      &Summary::reference_us,     &Summary::macs,      &Summary::dram_bytes,
                                      &Summary::compulsory_bytes, &Summary::floor_us};
constexpr std::array kSplitMeans = {&TimeSplit::compute_us, &TimeSplit::dma_us, &TimeSplit::sync_us,
                                    &TimeSplit::host_us};
constexpr std::array kUsageMeans = {&UsageSummary::macs,   &UsageSummary::dram_bytes, &UsageSummary::engines_us,
                                    &UsageSummary::dma_us, &UsageSummary::tensor_us,  &UsageSummary::vector_us};

template <typename Record>
void add_means(const auto& means, const Record& from, double share, Record& to) {
  for (const auto mean : means) to.*mean += from.*mean * share;
}

void add_usage(const std::vector<UsageSummary>& from, double share, std::vector<UsageSummary>& to) {
  for (const UsageSummary& usage : from) {
    const auto place = [](const UsageSummary& each) { return std::pair(each.device, each.chiplet); };
    auto found = std::ranges::lower_bound(to, place(usage), {}, place);
    if (found == to.end() || place(*found) != place(usage)) found = to.insert(found, {usage.device, usage.chiplet});
    add_means(kUsageMeans, usage, share, *found);
  }
}

// Lists each name once, as in "atom + rebel100".
void add_name(const std::string& name, std::string& names) {
  if ((" + " + names + " + ").find(" + " + name + " + ") == std::string::npos) {
    names += (names.empty() ? "" : " + ") + name;
  }
}

void add_trust(const Summary& from, double share, Summary& to) {
  for (const Reliance& reliance : from.rests_on) {
    auto same = std::ranges::find_if(to.rests_on, [&](const Reliance& each) {
      return each.setting.key == reliance.setting.key && each.setting.value == reliance.setting.value;
    });
    if (same == to.rests_on.end()) same = to.rests_on.insert(same, {reliance.setting});
    same->time_us += reliance.time_us * share;
  }
  if (to.target.empty()) to.validation = from.validation;
  if (!from.validation || (!to.target.empty() && to.target != from.target)) to.validation.reset();
  if (!from.validation || !to.validation) return;
  std::vector<std::string>& outside = to.validation->outside;
  for (const std::string& reason : from.validation->outside) {
    if (std::ranges::find(outside, reason) == outside.end()) outside.push_back(reason);
  }
}

// `share` is that of `from` in all the calls.
void add_summary(const Summary& from, double share, Summary& to) {
  add_trust(from, share, to);
  add_name(from.target, to.target);
  add_name(from.precision, to.precision);
  to.calibrated &= from.calibrated;
  if (from.devices > to.devices) to.parallel = from.parallel;
  to.stage_us.resize(std::max(to.stage_us.size(), from.stage_us.size()));
  for (size_t stage = 0; stage < from.stage_us.size(); ++stage) to.stage_us[stage] += from.stage_us[stage] * share;
  to.devices = std::max(to.devices, from.devices);
  to.in_flight = std::max(to.in_flight, from.in_flight);
  to.peak_macs_per_us = std::max(to.peak_macs_per_us, from.peak_macs_per_us);
  to.peak_dram_bytes_per_us = std::max(to.peak_dram_bytes_per_us, from.peak_dram_bytes_per_us);
  add_means(kSummaryMeans, from, share, to);
  add_means(kSplitMeans, from.split, share, to.split);
  if (!from.energy) to.energy.reset();
  if (from.energy && to.energy) {
    to.energy->span_s += from.energy->span_s * share;
    for (const auto& [part, energy_j] : from.energy->split_j) to.energy->split_j[part] += energy_j * share;
  }
  for (const std::string& name : from.host_ops) {
    if (to.host_reasons.emplace(name, from.host_reasons.at(name)).second) to.host_ops.push_back(name);
  }
  to.unquantised_ops.insert(to.unquantised_ops.end(), from.unquantised_ops.begin(), from.unquantised_ops.end());
  for (const auto& [name, count] : from.commands) to.commands[name] += count * share;
  for (LayerSummary layer : from.layers) {
    for (double* mean : {&layer.time_us, &layer.macs, &layer.dram_bytes, &layer.energy_j}) *mean *= share;
    for (const auto mean : kSplitMeans) layer.split.*mean *= share;
    to.layers.push_back(std::move(layer));
  }
  add_usage(from.per_chiplet, share, to.per_chiplet);
  add_usage(from.per_device, share, to.per_device);
}

Summary summarise_part(const Part& part) {
  Summary summary = summarise(*part.executable, part.timeline);
  summarise_trust(*part.executable, part.timeline, summary);
  return summary;
}

}  // namespace

std::vector<Part> time_stretches(std::span<const Stretch> stretches, int64_t in_flight) {
  std::vector<Part> parts;
  int32_t calls = 0;
  double start_ns = 0;
  for (const Stretch& stretch : stretches) {
    Timeline timeline = simulate_timing(*stretch.executable, stretch.calls, in_flight);
    const double length_ns = end_ns(timeline);
    auto part = std::ranges::find(parts, stretch.executable, &Part::executable);
    if (part == parts.end()) part = parts.insert(part, {stretch.executable});
    if (calls == 0) {
      part->timeline = std::move(timeline);
    } else {
      append(timeline, start_ns, part->timeline);
    }
    for (size_t at = 0; at < stretch.calls.size(); ++at) part->call_numbers.push_back(calls++);
    start_ns += length_ns;
  }
  return parts;
}

Summary summarise(std::span<const Part> parts) {
  if (parts.size() == 1) return summarise_part(parts[0]);
  Summary all{.calibrated = true, .calls = 0, .energy = EnergySummary()};
  for (const Part& part : parts) all.calls += static_cast<int32_t>(part.call_numbers.size());
  double last_ns = 0;
  double dma_us = 0;
  double hidden_us = 0;
  for (const Part& part : parts) {
    const Summary summary = summarise_part(part);
    add_summary(summary, static_cast<double>(summary.calls) / all.calls, all);
    last_ns = std::max(last_ns, end_ns(part.timeline));
    for (const UsageSummary& usage : summary.per_chiplet) {
      dma_us += usage.dma_us * summary.calls;
      hidden_us += usage.dma_us * summary.calls * summary.dma_hidden;
    }
  }
  rank_reliances(all.latency_us, all.rests_on);
  all.calls_per_s = last_ns > 0 ? all.calls * 1e9 / last_ns : 0;
  all.dma_hidden = dma_us > 0 ? hidden_us / dma_us : 0;
  return all;
}

}  // namespace tilecast::profiler
