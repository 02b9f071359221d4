#include "serving/figures.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "profiler/json.h"
#include "serving/distribution.h"
#include "serving/history.h"
#include "serving/load.h"

namespace tilecast::serving {
namespace {

using OrderedJson = nlohmann::ordered_json;

constexpr double kMsPerSecond = 1000;
constexpr double kSecondsPerHour = 3600;
constexpr double kMillion = 1e6;
constexpr int64_t kHistoryBins = 400;

struct Latency {
  const char* name;
  double (Outcome::*seconds)() const;
};
constexpr auto kLatencies =
    std::to_array<Latency>({{"ttft", &Outcome::ttft_s}, {"tpot", &Outcome::tpot_s}, {"e2el", &Outcome::e2el_s}});

double real(int64_t count) { return static_cast<double>(count); }

OrderedJson ratio(double part, double whole) { return whole > 0 ? OrderedJson(part / whole) : OrderedJson(); }

// As in vLLM, a request of one token has no TPOT.
std::vector<std::pair<std::string, Distribution>> distributions(const RunRecord& record) {
  const auto of = [&](double (Outcome::*seconds)() const) {
    std::vector<Repeated> values;
    for (const Outcome& each : record.outcomes) {
      if (each.tokens > (seconds == &Outcome::tpot_s ? 1 : 0)) values.push_back({(each.*seconds)()});
    }
    return Distribution(std::move(values));
  };
  std::vector<std::pair<std::string, Distribution>> all;
  for (const Latency& latency : kLatencies) all.emplace_back(latency.name, of(latency.seconds));
  all.emplace(all.end() - 1, "itl", Distribution(record.token_gaps_s));
  all.emplace_back("wait", of(&Outcome::wait_s));
  return all;
}

bool meets(const Outcome& outcome, const Goals& goals) {
  return std::ranges::all_of(kLatencies, [&](const Latency& latency) {
    const auto goal = goals.find(latency.name);
    return goal == goals.end() || (outcome.*latency.seconds)() * kMsPerSecond <= goal->second;
  });
}

void add_requests(const Simulation& simulation, const Goals& goals, OrderedJson& json) {
  const RunRecord& record = simulation.record();
  int64_t completed = 0, good = 0, input_tokens = 0, output_tokens = 0;
  std::map<std::string, int64_t> failures;
  for (size_t nth = 0; nth < record.outcomes.size(); ++nth) {
    const Outcome& outcome = record.outcomes[nth];
    if (outcome.failure) {
      ++failures[*outcome.failure];
      continue;
    }
    ++completed;
    good += meets(outcome, goals) ? 1 : 0;
    input_tokens += simulation.requests()[nth].prompt_tokens;
    output_tokens += outcome.tokens;
  }
  const auto rate = [&](int64_t count) { return count > 0 ? real(count) / record.totals.duration_s : 0; };
  json["duration"] = record.totals.duration_s;
  json["completed"] = completed;
  json["failed"] = std::ssize(record.outcomes) - completed;
  json["total_input_tokens"] = input_tokens;
  json["total_output_tokens"] = output_tokens;
  json["request_throughput"] = rate(completed);
  json["request_goodput"] = goals.empty() ? OrderedJson() : OrderedJson(rate(good));
  json["output_throughput"] = rate(output_tokens);
  json["total_token_throughput"] = rate(input_tokens + output_tokens);
  for (const auto& [name, seconds] : distributions(record)) {
    const auto ms = [&](double value) { return completed > 0 ? OrderedJson(value * kMsPerSecond) : OrderedJson(); };
    json["mean_" + name + "_ms"] = ms(seconds.mean());
    json["median_" + name + "_ms"] = ms(seconds.percentile(50));
    json["std_" + name + "_ms"] = ms(seconds.deviation());
    json["p99_" + name + "_ms"] = ms(seconds.percentile(99));
  }
  json["failures"] = failures;
}

void add_costs(const Simulation& simulation, OrderedJson& json) {
  const Executable& executable = *simulation.timer().executable();
  const Totals& totals = simulation.record().totals;
  const double device_s = real(simulation.devices()) * totals.duration_s;
  const double output_tokens = json["total_output_tokens"];
  const double energy_j = totals.active_j + executable.target.energy.idle_w * device_s;
  const bool has_energy = energy_j > 0;
  json["energy_j"] = has_energy ? OrderedJson(energy_j) : OrderedJson();
  json["power_w"] = has_energy ? ratio(energy_j, totals.duration_s) : OrderedJson();
  json["joules_per_token"] = has_energy ? ratio(energy_j, output_tokens) : OrderedJson();
  const double cost = executable.target.price_per_hour * device_s / kSecondsPerHour;
  json["cost_per_million_tokens"] = cost > 0 ? ratio(cost * kMillion, output_tokens) : OrderedJson();
}

OrderedJson steps_json(const Simulation& simulation, StepKind kind) {
  const Totals& totals = simulation.record().totals;
  const auto found = totals.kinds.find(kind);
  if (found == totals.kinds.end()) return {};
  const StepTotals& steps = found->second;
  const TimedStep& typical = *simulation.times().typical().at(kind);
  return {{"steps", steps.steps},
          {"mean_ms", steps.time_s * kMsPerSecond / real(steps.steps)},
          {"mean_tokens", real(steps.tokens) / real(steps.steps)},
          {"padding", 1 - real(steps.tokens) / real(steps.rows)},
          {"limit", typical.limit},
          {"typical", OrderedJson::parse(to_json(typical.summary))}};
}

void add_load(const Simulation& simulation, OrderedJson& json) {
  const Totals& totals = simulation.record().totals;
  const Capacity& capacity = simulation.timer().model().capacity;
  const Load load = judge_load(simulation.record());
  json["overloaded"] = load.is_overloaded;
  json["limit"] = load.limit;
  json["request_rate"] = load.offered_per_s ? OrderedJson(*load.offered_per_s) : OrderedJson();
  json["busy"] = ratio(totals.busy_s, totals.duration_s * real(simulation.options().service.replicas));
  json["time_split"] = load.time_split;
  json["wait_split"] = load.wait_split;
  json["prefill"] = steps_json(simulation, StepKind::Prefill);
  json["decode"] = steps_json(simulation, StepKind::Decode);
  json["most_waiting"] = totals.most_waiting;
  json["most_running"] = totals.most_running;
  json["most_cache_used"] = ratio(real(totals.most_used_blocks), real(simulation.blocks()));
  json["cache_tokens"] = simulation.blocks() * capacity.block_size;
  json["preemptions"] = totals.counts.preemptions;
  json["prefix_hit_rate"] = ratio(real(totals.counts.prefix_hit_tokens), real(totals.counts.prefix_queried_tokens));
  json["steps"] = totals.steps();
  json["devices"] = simulation.devices();
}

}  // namespace

std::string summary_json(const Simulation& simulation, const Goals& goals) {
  OrderedJson json;
  add_requests(simulation, goals, json);
  add_costs(simulation, json);
  add_load(simulation, json);
  json["timed_steps"] = simulation.times().timed_steps();
  json["step_time_error"] = simulation.times().error();
  return json.dump();
}

std::string curves_json(const Simulation& simulation) {
  std::vector<double> percents;
  for (int percent = 0; percent < 99; ++percent) percents.push_back(percent);
  for (int tenth = 990; tenth <= 1000; ++tenth) percents.push_back(tenth / 10.0);
  OrderedJson json{{"percents", percents}};
  for (const auto& [name, seconds] : distributions(simulation.record())) {
    OrderedJson& curve = json["latencies_ms"][name] = OrderedJson::array();
    for (const double percent : percents) curve.push_back(seconds.percentile(percent) * kMsPerSecond);
  }
  const History history = history_of(simulation, kHistoryBins);
  json["history"] = {{"bin_s", history.bin_s},
                     {"waiting", history.waiting},
                     {"running", history.running},
                     {"cache_used", history.cache_used},
                     {"prompt_tokens_per_s", history.prompt_tokens_per_s},
                     {"new_tokens_per_s", history.new_tokens_per_s}};
  return json.dump();
}

}  // namespace tilecast::serving
