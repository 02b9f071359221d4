#include "serving/step_timer.h"

#include <algorithm>

#include "serving/planned_calls.h"

namespace tilecast::serving {
namespace {

constexpr double kSecondsPerUs = 1e-6;

std::string main_limit(const Summary& summary) {
  std::map<std::string, double> time_us{{"host", summary.driver_us}};
  for (const LayerSummary& layer : summary.layers) time_us[layer.limit] += layer.time_us;
  return std::ranges::max_element(time_us, {}, [](const auto& each) { return each.second; })->first;
}

}  // namespace

PlannedCall StepTimer::plan(const Step& step, const RoutingDraw& routing) const {
  return plan_call(*executable_, model_, step, routing);
}

const TimedStep& StepTimer::time(const Step& step, const RoutingDraw& routing) {
  const PlannedCall call = plan(step, routing);
  const std::tuple key(call.entry, call.inputs, routing.skew, routing.seed);
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = timed_.find(key); found != timed_.end()) return found->second;
  }
  const Profile profile(executable_, 1, 1, call);
  const Summary summary = profile.summary();
  TimedStep timed{.limit = main_limit(summary), .assumptions = summary.assumptions};
  timed.cost.stages_s = {summary.latency_us * kSecondsPerUs};
  if (summary.energy) timed.cost.active_j = summary.energy->total_j() - summary.energy->split_j.at("idle_j");
  for (const auto& [name, count] : summary.commands) timed.commands += static_cast<int64_t>(count);
  const std::scoped_lock lock(mutex_);
  return timed_.try_emplace(key, std::move(timed)).first->second;
}

}  // namespace tilecast::serving
