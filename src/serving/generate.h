// Continues prompts: the loop behind Python's `generate` and C's.
#pragma once

#include <functional>
#include <span>

#include "serving/continuations.h"

namespace tilecast::serving {

// Is given each token as it is made. It returns false to end that sequence, or throws to abandon them all.
using OnToken = std::function<bool(const NewToken&)>;

// Checks every prompt before the first call. The model's cache must have no other user until it returns.
void generate(const LanguageModel& model, std::span<const Prompt> prompts, const GenerateOptions& options,
              const RunCall& run, const OnToken& on_token);

}  // namespace tilecast::serving
