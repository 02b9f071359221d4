#include "serving/simulation.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "serving/prefix_keys.h"
#include "support/error.h"

namespace tilecast::serving {
namespace {

using Kind = ServiceEvent::Kind;

constexpr int64_t kEventsPerPoll = 1024;

class Recorder {
 public:
  Recorder(const std::vector<TrafficRequest>& requests, const LanguageModel& model, int64_t replicas)
      : requests_(requests), stages_(static_cast<double>(model.stages)), busy_until_s_(replicas) {
    for (const TrafficRequest& each : requests) {
      record.outcomes.push_back({model.capacity.find_misfit(each.prompt_tokens, each.new_tokens)});
    }
  }

  void note_start(const ServedStep& served, const Scheduler& scheduler) {
    Totals& totals = record.totals;
    const double time_s = served.end_s - served.start_s;
    StepTotals& kind = totals.kinds[served.kind];
    ++kind.steps;
    kind.rows += served.step.entry.sequences * served.step.entry.tokens;
    kind.time_s += served.latency_s;
    totals.scheduler_s += served.scheduler_s;
    totals.active_j += served.active_j;
    totals.busy_s +=
        served.end_s - std::max(served.start_s, std::exchange(busy_until_s_[served.replica], served.end_s));

    const SchedulerCounts counts = scheduler.counts();
    totals.most_waiting = std::max(totals.most_waiting, counts.waiting);
    totals.most_running = std::max(totals.most_running, counts.running);
    totals.most_used_blocks = std::max(totals.most_used_blocks, counts.used_blocks);
    if (const std::optional<Obstacle> obstacle = scheduler.obstacle()) {
      totals.waits_s[*obstacle] += static_cast<double>(counts.waiting) * time_s / stages_;
    }
    for (const Work& work : served.step.work) {
      kind.tokens += work.tokens;
      if (served.kind != StepKind::Decode) note_prompt(served, work);
    }
  }

  // Returns how many requests it completed.
  int64_t note_end(const ServedStep& served) {
    record.totals.duration_s = served.end_s;
    int64_t completed = 0;
    for (const Work& work : served.step.work) {
      if (!work.gives_token()) continue;
      Outcome& outcome = record.outcomes[work.request];
      if (outcome.tokens++ == 0) {
        outcome.first_token_s = served.end_s;
      } else {
        note_gap(served.end_s - outcome.last_token_s);
      }
      outcome.last_token_s = served.end_s;
      outcome.last_step = served.number;
      completed += outcome.tokens == requests_[work.request].new_tokens ? 1 : 0;
    }
    return completed;
  }

  RunRecord record;

 private:
  void note_prompt(const ServedStep& served, const Work& work) {
    Outcome& outcome = record.outcomes[work.request];
    if (outcome.first_step < 0) {
      outcome.first_step = served.number;
      outcome.started_s = served.start_s;
      outcome.replica = served.replica;
      outcome.cached_tokens = work.cached;
    }
    if (served.kind == StepKind::Copy && outcome.tokens == 0) outcome.cached_tokens = work.cached + work.tokens;
  }

  void note_gap(double gap_s) {
    std::vector<Repeated>& gaps = record.token_gaps_s;
    if (!gaps.empty() && gaps.back().value == gap_s) {
      ++gaps.back().count;
    } else {
      gaps.push_back({gap_s});
    }
  }

  const std::vector<TrafficRequest>& requests_;
  double stages_;
  std::vector<double> busy_until_s_;
};

}  // namespace

int64_t Totals::steps() const {
  int64_t steps = 0;
  for (const auto& [kind, totals] : kinds) steps += totals.steps;
  return steps;
}

Simulation::Simulation(std::shared_ptr<StepTimer> timer, std::vector<TrafficRequest> requests,
                       SimulationOptions options)
    : timer_(std::move(timer)),
      requests_(std::move(requests)),
      options_(std::move(options)),
      by_arrival_(requests_.size()),
      times_before_(*timer_, options_.timing),
      times_after_(times_before_) {
  if (requests_.empty()) fail(ErrorKind::Input, "there is no request to simulate");
  std::iota(by_arrival_.begin(), by_arrival_.end(), 0);
  std::ranges::stable_sort(by_arrival_, {}, [&](RequestId id) { return requests_[id].arrival_s; });
  if (!options_.timing.times_every_step) {
    play(times_before_, {});
    times_before_.refine();
  }
  times_after_ = times_before_;
  record_ = play(times_after_, {});
}

int64_t Simulation::devices() const {
  const Mesh mesh = mesh_of(*timer_->executable());
  return mesh.replica_devices() * options_.service.replicas + mesh.idle;
}

void Simulation::replay(const Observer& observe) const {
  StepTimes times = times_before_;
  play(times, observe);
}

ServedStep Simulation::step(int64_t number) const {
  if (const int64_t steps = record_.totals.steps(); number < 0 || number >= steps) {
    fail(ErrorKind::Input, "there is no step {}: this run has {} steps, numbered from 0", number, steps);
  }
  ServedStep found;
  replay([&](const ServiceEvent& event, const Service&) {
    if (event.kind != Kind::StepStarted || event.step->number != number) return true;
    found = *event.step;
    return false;
  });
  return found;
}

RunRecord Simulation::play(StepTimes& times, const Observer& observe) const {
  Service service(times, options_.service);
  Recorder recorder(requests_, timer_->model(), options_.service.replicas);
  const double origin_s = requests_[by_arrival_.front()].arrival_s;
  auto next = by_arrival_.begin();
  int64_t open = 0;
  const auto send_what_is_due = [&] {
    for (; next != by_arrival_.end() && (options_.max_concurrency == 0 || open < options_.max_concurrency); ++next) {
      const TrafficRequest& request = requests_[*next];
      Outcome& outcome = recorder.record.outcomes[*next];
      outcome.sent_s = std::max(request.arrival_s - origin_s, service.now_s());
      if (outcome.sent_s > service.next_s().value_or(outcome.sent_s)) return;
      if (outcome.failure) continue;
      service.add(
          *next, outcome.sent_s, request.prompt_tokens, request.new_tokens,
          keys_of_hashes(request.prefix_hashes, request.hash_tokens, request.prompt_tokens, service.piece_tokens()));
      ++open;
    }
  };

  for (int64_t events = 0; send_what_is_due(), service.next_s(); ++events) {
    if (events % kEventsPerPoll == 0 && options_.timing.poll) options_.timing.poll();
    const ServiceEvent event = service.advance();
    if (event.kind == Kind::StepStarted) recorder.note_start(*event.step, service.scheduler(event.replica));
    if (event.kind == Kind::StepEnded) open -= recorder.note_end(*event.step);
    if (observe && event.kind != Kind::Nothing && !observe(event, service)) return {};
  }
  ensure(open == 0, "the service stopped with {} requests unfinished", open);
  recorder.record.totals.counts = service.counts();
  return std::move(recorder.record);
}

}  // namespace tilecast::serving
