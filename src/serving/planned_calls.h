// A language model's steps, without their block tables, as calls to be timed. Bad arguments are ErrorKind::Input.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "profiler/profile.h"
#include "serving/language_model.h"

namespace tilecast::serving {

// Every step of a batch of equal requests, as the scheduler orders them. By default the batch is full.
std::vector<Step> steps_of_batch(const Capacity& capacity, int64_t prompt_tokens, int64_t new_tokens,
                                 std::optional<int64_t> requests = std::nullopt);

// One step of sequences with so many cached tokens each: a prefill of `chunk_tokens` more, or without them a decode.
Step step_after(const Capacity& capacity, std::span<const int64_t> contexts, std::optional<int64_t> chunk_tokens);

PlannedCall plan_call(const Executable& executable, const LanguageModel& model, const Step& step,
                      const RoutingDraw& routing);

struct Batch {
  int64_t requests = 1;  // which are dealt out to the replicas
  int64_t prompt_tokens = 1;
  int64_t new_tokens = 1;
  int64_t decode_sequences = 1;  // the most in one call. A step's calls follow one another through a pipeline
};
std::vector<PlannedCall> plan_batch(const Executable& executable, const LanguageModel& model, const Batch& batch,
                                    const RoutingDraw& routing);

// When the last call returns, if one replica makes these calls in order, so many times over. Each has its latency and
// then its time in each stage.
double flow_time(const std::vector<std::vector<double>>& calls, int64_t rounds);

}  // namespace tilecast::serving
