// Plays some traffic through a service, without values.
//
// A first run shows which steps are worth timing, and a second gives the result. No record of the steps is kept, since
// a run can be replayed for whoever wants to see them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "serving/distribution.h"
#include "serving/service.h"

namespace tilecast::serving {

struct TrafficRequest {
  double arrival_s = 0;
  int64_t prompt_tokens = 0;
  int64_t new_tokens = 0;
  std::vector<uint64_t> prefix_hashes;
  int64_t hash_tokens = 0;  // that each hash stands for
};

struct SimulationOptions {
  ServiceOptions service;
  int64_t max_concurrency = 0;  // of the client, which holds further requests back; 0 for no limit
  TimingOptions timing;
};

// What became of a request. Times are from the earliest arrival.
struct Outcome {
  std::optional<std::string> failure;
  int32_t replica = 0;
  double sent_s = 0;
  double started_s = 0;
  double first_token_s = 0;
  double last_token_s = 0;
  int64_t tokens = 0;
  int64_t cached_tokens = 0;  // of its prompt, that the prefix cache had
  int64_t first_step = -1;
  int64_t last_step = -1;

  double wait_s() const { return started_s - sent_s; }
  double ttft_s() const { return first_token_s - sent_s; }
  double e2el_s() const { return last_token_s - sent_s; }
  double tpot_s() const { return tokens > 1 ? (last_token_s - first_token_s) / static_cast<double>(tokens - 1) : 0; }
};

// Of the steps of one kind.
struct StepTotals {
  int64_t steps = 0;
  int64_t tokens = 0;
  int64_t rows = 0;  // tokens and padding
  double time_s = 0;
};

// Sums are over all replicas.
struct Totals {
  std::map<StepKind, StepTotals> kinds;
  std::map<Obstacle, double> waits_s;  // summed over the requests that waited
  double scheduler_s = 0;
  double busy_s = 0;  // with a step in flight
  double active_j = 0;
  double duration_s = 0;
  int64_t most_waiting = 0;  // these three are at one replica
  int64_t most_running = 0;
  int64_t most_used_blocks = 0;
  SchedulerCounts counts;

  int64_t steps() const;
};

struct RunRecord {
  std::vector<Outcome> outcomes;  // in the order in which the requests were given
  std::vector<Repeated> token_gaps_s;
  Totals totals;
};

class Simulation {
 public:
  // Requests have their numbers in the order given. It returns false to end the replay.
  using Observer = std::function<bool(const ServiceEvent&, const Service&)>;

  Simulation(std::shared_ptr<StepTimer> timer, std::vector<TrafficRequest> requests, SimulationOptions options);

  const StepTimer& timer() const { return *timer_; }
  const SimulationOptions& options() const { return options_; }
  const std::vector<TrafficRequest>& requests() const { return requests_; }
  const RunRecord& record() const { return record_; }
  const StepTimes& times() const { return times_after_; }

  // Of all replicas, with any that the model leaves idle.
  int64_t devices() const;
  // Of one replica.
  int64_t blocks() const { return timer_->model().capacity.blocks + options_.service.spare_blocks; }

  void replay(const Observer& observe) const;
  // Refuses (ErrorKind::Input) a number that no step has.
  ServedStep step(int64_t number) const;

 private:
  RunRecord play(StepTimes& times, const Observer& observe) const;

  std::shared_ptr<StepTimer> timer_;
  std::vector<TrafficRequest> requests_;
  SimulationOptions options_;
  std::vector<RequestId> by_arrival_;
  StepTimes times_before_;  // as the second run found them
  StepTimes times_after_;
  RunRecord record_;
};

}  // namespace tilecast::serving
