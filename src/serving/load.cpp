#include "serving/load.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>
#include <vector>

namespace tilecast::serving {
namespace {

using Shares = std::map<std::string, double>;
using Outcomes = std::span<const Outcome* const>;

constexpr std::array kObstacleNames = {"batch", "cache", "prefill"};
// The last requests wait for at least this share of the whole run, and so many times as long as the first half.
constexpr double kBacklog = 0.04;
constexpr double kGrowth = 1.5;
// A queue matters if it takes this share of the time to the first token.
constexpr double kNotableWait = 0.25;

Distribution over(Outcomes outcomes, double (*seconds)(const Outcome&)) {
  std::vector<Repeated> values;
  for (const Outcome* each : outcomes) values.push_back({seconds(*each)});
  return Distribution(std::move(values));
}

double wait_s(const Outcome& outcome) { return outcome.wait_s(); }
double ttft_s(const Outcome& outcome) { return outcome.ttft_s(); }
double service_s(const Outcome& outcome) { return outcome.last_token_s - outcome.started_s; }

// A short burst makes no wait longer than a request takes to run.
bool is_overloaded(Outcomes by_time, double span_s) {
  const double late_s = over(by_time.last((by_time.size() + 4) / 5), wait_s).percentile(50);
  const double early_s = over(by_time.first(by_time.size() / 2), wait_s).percentile(50);
  return late_s > std::max({kBacklog * span_s, kGrowth * early_s, over(by_time, service_s).percentile(50)});
}

Shares shares_of(Shares parts) {
  double total = 0;
  for (const auto& [name, part] : parts) total += part;
  std::erase_if(parts, [](const auto& each) { return each.second <= 0; });
  for (auto& [name, part] : parts) part /= total;
  return parts;
}

std::string largest(const Shares& shares) {
  return std::ranges::max_element(shares, {}, [](const auto& each) { return each.second; })->first;
}

}  // namespace

Load judge_load(const RunRecord& record) {
  std::vector<const Outcome*> by_time;
  for (const Outcome& each : record.outcomes) {
    if (!each.failure) by_time.push_back(&each);
  }
  if (by_time.empty()) return {};
  std::ranges::stable_sort(by_time, {}, &Outcome::sent_s);
  const double span_s = by_time.back()->sent_s - by_time.front()->sent_s;

  Shares times{{"scheduler", record.totals.scheduler_s}}, waits;
  for (const auto& [kind, steps] : record.totals.kinds)
    times[kind == StepKind::Decode ? "decode" : "prefill"] += steps.time_s;
  for (const auto& [obstacle, seconds] : record.totals.waits_s)
    waits[kObstacleNames[static_cast<size_t>(obstacle)]] = seconds;
  Load load{
      .is_overloaded = is_overloaded(by_time, span_s), .time_split = shares_of(times), .wait_split = shares_of(waits)};
  if (span_s > 0) load.offered_per_s = static_cast<double>(by_time.size() - 1) / span_s;

  // More places or blocks make decoding cheaper, and do nothing for a service that mostly prefills.
  load.limit = largest(load.time_split);
  const bool is_queueing = over(by_time, wait_s).mean() > kNotableWait * over(by_time, ttft_s).mean();
  if (!is_queueing || load.wait_split.empty() || load.limit == "prefill") return load;
  if (const std::string cause = largest(load.wait_split); cause != "prefill" || load.is_overloaded) load.limit = cause;
  return load;
}

}  // namespace tilecast::serving
