// The tokens of the requests that a scheduler runs: it feeds them to each step's call, and chooses the next ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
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
  bool is_end_token = false;
};

// Makes a call, and returns its logits.
using RunCall = std::function<std::vector<float>(const Call&)>;

// The arguments must outlive the result.
RunCall run_on(Runtime& runtime, const Executable& executable, const Runtime::Poll& poll);

// Refuses what the model could not continue, whatever its length.
void check_prompt(const LanguageModel& model, const Prompt& prompt, const GenerateOptions& options);

class Continuations {
 public:
  explicit Continuations(const LanguageModel& model) : model_(model) {}

  void add(RequestId request, Prompt prompt, const GenerateOptions& options, int64_t earlier_copies);
  bool contains(RequestId request) const { return sequences_.contains(request); }
  void erase(RequestId request) { sequences_.erase(request); }

  // The results' logits last until the next run.
  std::vector<NewToken> run(const Step& step, const RunCall& run_call);

 private:
  struct Sequence {
    Prompt prompt;  // its tokens grow
    GenerateOptions options;
    Sampler sampler;
    int64_t new_tokens = 0;
  };

  Token choose(Sequence& sequence, std::span<const float> logits) const;

  const LanguageModel& model_;
  std::map<RequestId, Sequence> sequences_;
  std::vector<float> logits_;
};

}  // namespace tilecast::serving
