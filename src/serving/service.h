// Replicas of a model behind a router, on a simulated clock. It moves from one event to the next.
//
// A request passes the stack's front end and *joins* the replica that has the fewest. A replica has as many steps in
// flight as its pipeline has stages. A step passes them in turn, and its tokens come when it ends.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <queue>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "serving/stage_flow.h"
#include "serving/step_times.h"

namespace tilecast::serving {

// Seconds are on the service's clock.
struct ServedStep {
  int64_t number = 0;  // among all replicas' steps, in the order of their starts
  int32_t replica = 0;
  StepKind kind = StepKind::Decode;
  Step step;  // with the service's numbers for its requests
  double start_s = 0;
  double end_s = 0;
  double scheduler_s = 0;  // the part that the stack's scheduler takes on the host
  double latency_s = 0;    // its call's. Any rest is spent behind earlier steps in the pipeline
  double active_j = 0;
};

struct ServiceEvent {
  enum class Kind : uint8_t { StepEnded, Joined, StepStarted, Nothing };

  Kind kind = Kind::Nothing;
  int32_t replica = 0;
  const ServedStep* step = nullptr;  // lasts until the next event
};

struct ServiceOptions {
  int64_t replicas = 1;
  bool prefix_cache = false;  // a model that cannot share prefixes goes without
  bool gives_tables = false;
  // Of a replica, beyond those that the executable has. They change no step's time, and can hold no values.
  int64_t spare_blocks = 0;
};

// The stack's, or Tilecast's own.
SchedulerRules rules_for(const LanguageModel& model, const ServiceOptions& options);

class Service {
 public:
  // The times must outlive it.
  Service(StepTimes& times, const ServiceOptions& options);

  int64_t piece_tokens() const { return rules_.piece_tokens; }
  double now_s() const { return now_s_; }

  // The caller gives each request a number of its own. An arrival in the past counts as now.
  void add(RequestId request, double arrival_s, int64_t prompt_tokens, int64_t new_tokens, std::vector<PrefixKey> keys);
  // Frees all that it holds. A step that has started still names it. For one that has ended, it does nothing.
  void end(RequestId request);

  // Of the next event, unless all is done.
  std::optional<double> next_s() const;
  ServiceEvent advance();

  const Scheduler& scheduler(int32_t replica) const { return replicas_[replica].scheduler; }
  // Of all replicas.
  SchedulerCounts counts() const;
  int64_t steps() const { return steps_; }

 private:
  struct Replica {
    Scheduler scheduler;
    std::vector<RequestId> requests;  // by the scheduler's numbers
    StageFlow flow;
    std::deque<std::pair<Step, ServedStep>> in_flight;  // as the scheduler gave each, and as it is served
    bool is_due = false;                                // to try a start
  };
  struct Request {
    int64_t prompt_tokens = 0;
    int64_t new_tokens = 0;
    std::vector<PrefixKey> keys;
    std::optional<int32_t> replica;
    RequestId number = 0;  // there
  };
  // At one time steps end first, and then requests join, so that a start sees both. The last two are the order of
  // scheduling, and the request or the replica.
  using Due = std::tuple<double, ServiceEvent::Kind, int64_t, int64_t>;

  void schedule(double time_s, ServiceEvent::Kind kind, int64_t subject);
  void wake(int32_t replica);
  ServiceEvent join(RequestId request);
  ServiceEvent start_step(int32_t number);
  ServiceEvent end_step(int32_t number);
  double scheduler_s(const Step& step, StepKind kind) const;

  StepTimes& times_;
  SchedulerRules rules_;
  Stack::Scheduler host_;
  std::vector<Replica> replicas_;
  std::unordered_map<RequestId, Request> requests_;  // until they end
  std::priority_queue<Due, std::vector<Due>, std::greater<>> agenda_;
  ServedStep ended_;
  double now_s_ = 0;
  int64_t scheduled_ = 0;
  int64_t steps_ = 0;
};

}  // namespace tilecast::serving
