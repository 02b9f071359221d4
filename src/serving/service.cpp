#include "serving/service.h"

#include <algorithm>
#include <utility>

#include "serving/step_timer.h"
#include "support/error.h"

namespace tilecast::serving {
namespace {

using Kind = ServiceEvent::Kind;

}  // namespace

SchedulerRules rules_for(const LanguageModel& model, const ServiceOptions& options) {
  SchedulerRules rules{.stages = model.stages, .mixes_steps = true, .gives_tables = options.gives_tables};
  if (model.stack) {
    rules.fills_decodes = true;
    rules.mixes_steps = model.stack->scheduler.mixes_steps;
    rules.is_continuous = model.stack->scheduler.continuous;
    rules.keeps_headroom = false;
  }
  if (options.prefix_cache && model.can_share_prefixes) {
    rules.piece_tokens = model.capacity.copy ? model.capacity.copy->tokens : model.capacity.block_size;
  }
  return rules;
}

Service::Service(StepTimes& times, const ServiceOptions& options)
    : times_(times),
      rules_(rules_for(times.model(), options)),
      host_(times.model().stack ? times.model().stack->scheduler : Stack::Scheduler()) {
  Capacity capacity = times.model().capacity;
  capacity.blocks += options.spare_blocks;
  for (int64_t replica = 0; replica < options.replicas; ++replica) {
    replicas_.push_back({Scheduler(capacity, rules_), {}, StageFlow(rules_.stages)});
  }
}

void Service::add(RequestId request, double arrival_s, int64_t prompt_tokens, int64_t new_tokens,
                  std::vector<PrefixKey> keys) {
  times_.model().capacity.check_fits(prompt_tokens, new_tokens);
  if (new_tokens < 1) fail(ErrorKind::Input, "a request must ask for at least one new token");
  requests_[request] = {prompt_tokens, new_tokens, std::move(keys)};
  const double front_end_us = host_.request_us + host_.prompt_token_us * static_cast<double>(prompt_tokens);
  schedule(std::max(arrival_s, now_s_) + front_end_us * kSecondsPerUs, Kind::Joined, request);
}

void Service::end(RequestId request) {
  const auto ended = requests_.extract(request);
  if (ended.empty()) return;
  if (const std::optional<int32_t> replica = ended.mapped().replica) {
    replicas_[*replica].scheduler.end(ended.mapped().number);
    wake(*replica);
  }
}

std::optional<double> Service::next_s() const {
  if (agenda_.empty()) return std::nullopt;
  return std::get<double>(agenda_.top());
}

ServiceEvent Service::advance() {
  if (agenda_.empty()) return {};
  const auto [time_s, kind, order, subject] = agenda_.top();
  agenda_.pop();
  now_s_ = time_s;
  if (kind == Kind::Joined) return join(subject);
  return kind == Kind::StepStarted ? start_step(static_cast<int32_t>(subject))
                                   : end_step(static_cast<int32_t>(subject));
}

SchedulerCounts Service::counts() const {
  SchedulerCounts all;
  for (const Replica& replica : replicas_) {
    const SchedulerCounts counts = replica.scheduler.counts();
    all.running += counts.running;
    all.waiting += counts.waiting;
    all.used_blocks += counts.used_blocks;
    all.preemptions += counts.preemptions;
    all.prefix_queried_tokens += counts.prefix_queried_tokens;
    all.prefix_hit_tokens += counts.prefix_hit_tokens;
  }
  return all;
}

void Service::schedule(double time_s, Kind kind, int64_t subject) {
  agenda_.emplace(time_s, kind, scheduled_++, subject);
}

void Service::wake(int32_t replica) {
  Replica& woken = replicas_[replica];
  if (woken.is_due || std::ssize(woken.in_flight) == rules_.stages) return;
  woken.is_due = true;
  schedule(now_s_, Kind::StepStarted, replica);
}

ServiceEvent Service::join(RequestId request) {
  const auto found = requests_.find(request);
  if (found == requests_.end()) return {};
  const auto load = [](const Replica& each) {
    const SchedulerCounts counts = each.scheduler.counts();
    return counts.running + counts.waiting;
  };
  const auto replica = std::ranges::min_element(replicas_, {}, load);
  const auto number = static_cast<int32_t>(replica - replicas_.begin());
  Request& joined = found->second;
  joined.replica = number;
  joined.number = replica->scheduler.add(joined.prompt_tokens, joined.new_tokens, std::move(joined.keys));
  replica->requests.push_back(request);
  wake(number);
  return {Kind::Joined, number};
}

ServiceEvent Service::start_step(int32_t number) {
  Replica& replica = replicas_[number];
  replica.is_due = false;
  std::optional<Step> step = replica.scheduler.start_step();
  if (!step) return {};
  const StepCost& cost = times_.estimate(*step);
  ServedStep served{.number = steps_++,
                    .replica = number,
                    .kind = kind_of(times_.model().capacity, *step),
                    .step = *step,
                    .start_s = now_s_,
                    .active_j = cost.active_j};
  for (Work& work : served.step.work) work.request = replica.requests[work.request];
  served.scheduler_s = scheduler_s(*step, served.kind);
  served.end_s = replica.flow.pass(now_s_ + served.scheduler_s, cost.latency_s, cost.stages_s);
  if (!replica.in_flight.empty()) served.end_s = std::max(served.end_s, replica.in_flight.back().second.end_s);
  served.latency_s = cost.latency_s;
  schedule(served.end_s, Kind::StepEnded, number);
  replica.in_flight.emplace_back(std::move(*step), std::move(served));
  wake(number);
  return {Kind::StepStarted, number, &replica.in_flight.back().second};
}

ServiceEvent Service::end_step(int32_t number) {
  Replica& replica = replicas_[number];
  for (const RequestId ended : replica.scheduler.finish_step(replica.in_flight.front().first)) {
    requests_.erase(replica.requests[ended]);
  }
  ended_ = std::move(replica.in_flight.front().second);
  replica.in_flight.pop_front();
  wake(number);
  return {Kind::StepEnded, number, &ended_};
}

// A stack's step may be several calls: a prompt's copies and first chunk, or all its chunks.
double Service::scheduler_s(const Step& step, StepKind kind) const {
  if (kind == StepKind::Decode) return host_.step_us * kSecondsPerUs;
  if (host_.whole_prompts ? step.continues_prompt : kind == StepKind::Copy) return 0;
  return (host_.step_us + host_.prefill_us) * kSecondsPerUs;
}

}  // namespace tilecast::serving
