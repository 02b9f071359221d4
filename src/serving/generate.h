// Continues prompts: the loop behind Python's `generate` and C's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "runtime/runtime.h"
#include "serving/ports.h"
#include "serving/sampling.h"

namespace tilecast::serving {

struct Prompt {
  std::vector<Token> tokens;
  int64_t max_new_tokens = 0;
  std::vector<Token> forced;  // the first new tokens, in place of those that would be chosen: for scoring a known text
};

struct GenerateOptions {
  Sampling sampling;
  bool ignore_eos = false;
  bool use_generation_config = true;
};

struct NewToken {
  size_t prompt = 0;
  Token token = 0;
  bool is_last = false;
  std::span<const float> logits;  // as the model gave them, before any rule
};

// Makes a call, and returns its logits.
using RunCall = std::function<std::vector<float>(const Call&)>;
// Is given each token as it is made. It returns false to end that sequence, or throws to abandon them all.
using OnToken = std::function<bool(const NewToken&)>;

// The arguments must outlive the result.
RunCall run_on(Runtime& runtime, const Executable& executable, const Runtime::Poll& poll);

// Checks every prompt before the first call. The model's cache must have no other user until it returns.
void generate(const LanguageModel& model, std::span<const Prompt> prompts, const GenerateOptions& options,
              const RunCall& run, const OnToken& on_token);

}  // namespace tilecast::serving
