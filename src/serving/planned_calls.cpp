#include "serving/planned_calls.h"

#include <algorithm>
#include <utility>

#include "serving/ports.h"
#include "serving/stage_flow.h"

namespace tilecast::serving {
namespace {

// Timing needs no table, and those of a long run would fill the memory.
Step without_tables(Step step) {
  for (Work& work : step.work) work.table = std::vector<int64_t>();
  return step;
}

}  // namespace

std::vector<Step> steps_of_batch(const Capacity& capacity, int64_t prompt_tokens, int64_t new_tokens,
                                 std::optional<int64_t> requests) {
  Scheduler scheduler(capacity);
  for (int64_t place = 0; place < requests.value_or(capacity.places()); ++place)
    scheduler.add(prompt_tokens, new_tokens);
  std::vector<Step> steps;
  while (std::optional<Step> step = scheduler.next_step()) steps.push_back(without_tables(std::move(*step)));
  return steps;
}

Step step_after(const Capacity& capacity, std::span<const int64_t> contexts, std::optional<int64_t> chunk_tokens) {
  Step step{chunk_tokens ? capacity.prefill : capacity.decode_for(std::ssize(contexts))};
  const int64_t tokens = chunk_tokens.value_or(1);
  if (tokens < 1 || tokens > step.entry.tokens) {
    fail(ErrorKind::Input,
         "a prefill of {} tokens does not fit chunk={}. Ask for fewer, or compile with a larger chunk", tokens,
         step.entry.tokens);
  }
  if (std::ssize(contexts) > step.entry.sequences) {
    fail(ErrorKind::Input, "a prefill chunk is of {} sequence{}, but {} contexts were given", step.entry.sequences,
         step.entry.sequences == 1 ? "" : "s", contexts.size());
  }
  for (const int64_t cached : contexts) {
    if (cached < 0 || cached > capacity.max_len - tokens) {
      fail(ErrorKind::Input,
           "a context of {} tokens and {} more do not fit max_len={}. Ask for fewer, or compile with a larger max_len",
           cached, tokens, capacity.max_len);
    }
    const int64_t place = std::ssize(step.work);
    step.work.push_back({.request = place, .place = place, .cached = cached, .tokens = tokens});
  }
  return step;
}

// Of the inputs, only the lengths decide a time.
PlannedCall plan_call(const Executable& executable, const LanguageModel& model, const Step& step,
                      const RoutingDraw& routing) {
  PlannedCall planned{.entry = step.entry.index, .routing = routing};
  for (const Port& port : executable.entries.at(step.entry.index).inputs) {
    if (!port.name.ends_with("lengths")) continue;
    const std::vector<int32_t> values = Call{model, step}.input(port.name);
    planned.inputs[port.name].assign(values.begin(), values.end());
  }
  return planned;
}

std::vector<PlannedCall> plan_batch(const Executable& executable, const LanguageModel& model, const Batch& batch,
                                    const RoutingDraw& routing) {
  std::vector<PlannedCall> calls;
  for (int32_t replica = 0; replica < executable.replicas; ++replica) {
    const auto add = [&](const Step& step, std::optional<int64_t> most_in_flight) {
      calls.emplace_back(plan_call(executable, model, step, routing)).dispatch = {replica, most_in_flight};
    };
    const int64_t requests = ceil_div(batch.requests - replica, executable.replicas);
    bool follows_prefill = false;
    for (const Step& step : steps_of_batch(model.capacity, batch.prompt_tokens, batch.new_tokens, requests)) {
      if (step.entry.index == model.capacity.prefill.index) {
        add(step, std::nullopt);
        follows_prefill = true;
        continue;
      }
      // With no more in flight than a step has parts, each part finds its last tokens back.
      const int64_t parts = ceil_div(std::ssize(step.work), batch.decode_sequences);
      for (auto first = step.work.begin(); first != step.work.end();) {
        const auto end = first + std::min<int64_t>(batch.decode_sequences, step.work.end() - first);
        Step part{model.capacity.decode_for(end - first)};
        part.work.assign(std::exchange(first, end), end);
        add(part, std::exchange(follows_prefill, false) ? 1 : parts);
      }
    }
  }
  return calls;
}

double flow_time(const std::vector<std::vector<double>>& calls, int64_t rounds) {
  StageFlow flow(calls.at(0).size() - 1);
  double end = 0;
  for (int64_t round = 0; round < rounds; ++round) {
    for (const std::vector<double>& call : calls) end = flow.pass(0, call.front(), std::span(call).subspan(1));
  }
  return end;
}

}  // namespace tilecast::serving
