#include "serving/history.h"

#include <algorithm>

namespace tilecast::serving {
namespace {

// Adds a level that lasts from `start` to `end`, which are counted in bins.
void add_level(std::vector<double>& bins, double start, double end, double level) {
  for (auto bin = static_cast<size_t>(start); bin < bins.size() && static_cast<double>(bin) < end; ++bin) {
    const auto edge = static_cast<double>(bin);
    bins[bin] += level * (std::min(end, edge + 1) - std::max(start, edge));
  }
}

}  // namespace

History history_of(const Simulation& simulation, int64_t bins) {
  const double bin_s = simulation.record().totals.duration_s / static_cast<double>(bins);
  if (bin_s == 0) return {};
  const std::vector<double> zeros(bins);
  History history{bin_s, zeros, zeros, zeros, zeros, zeros};
  const int64_t replicas = simulation.options().service.replicas;
  const auto blocks = static_cast<double>(replicas * simulation.blocks());
  std::vector<SchedulerCounts> counts(replicas);
  std::vector<double> since(replicas);
  simulation.replay([&](const ServiceEvent& event, const Service& service) {
    const double now = service.now_s() / bin_s, before = since[event.replica];
    const SchedulerCounts& held = counts[event.replica];
    add_level(history.waiting, before, now, static_cast<double>(held.waiting));
    add_level(history.running, before, now, static_cast<double>(held.running));
    add_level(history.cache_used, before, now, static_cast<double>(held.used_blocks) / blocks);
    counts[event.replica] = service.scheduler(event.replica).counts();
    since[event.replica] = now;
    if (event.kind != ServiceEvent::Kind::StepStarted) return true;

    const ServedStep& served = *event.step;
    double prompt_tokens = 0, new_tokens = 0;
    for (const Work& work : served.step.work) {
      prompt_tokens += served.kind == StepKind::Prefill ? static_cast<double>(work.tokens) : 0;
      new_tokens += work.gives_token() ? 1 : 0;
    }
    const double time_s = served.end_s - served.start_s;
    add_level(history.prompt_tokens_per_s, now, served.end_s / bin_s, prompt_tokens / time_s);
    add_level(history.new_tokens_per_s, now, served.end_s / bin_s, new_tokens / time_s);
    return true;
  });
  return history;
}

}  // namespace tilecast::serving
