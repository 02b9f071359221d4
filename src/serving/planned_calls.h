// A language model's steps, without their block tables, as calls to be timed. Bad arguments are ErrorKind::Input.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "profiler/profile.h"
#include "serving/language_model.h"

namespace tilecast::serving {

// Every step of a full batch of equal requests, as the scheduler orders them.
std::vector<Step> steps_of_batch(const Capacity& capacity, int64_t prompt_tokens, int64_t new_tokens);

// One step of sequences with so many cached tokens each: a prefill of `chunk_tokens` more, or without them a decode.
Step step_after(const Capacity& capacity, std::span<const int64_t> contexts, std::optional<int64_t> chunk_tokens);

PlannedCall plan_call(const Executable& executable, const LanguageModel& model, const Step& step,
                      const RoutingDraw& routing);

}  // namespace tilecast::serving
