#include "serving/continuations.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/error.h"
#include "support/text.h"

namespace tilecast::serving {
namespace {

void check_followed(const TokenRules& rules) {
  if (rules.not_followed.empty()) return;
  fail(ErrorKind::Unsupported,
       "the checkpoint's generation config sets {}, which Tilecast does not follow. To generate without it, pass "
       "use_generation_config=False (--no-generation-config; in C, ignore_generation_config)",
       printable(fmt::format("{}", fmt::join(rules.not_followed, ", "))));
}

void check_tokens(std::span<const Token> tokens, int64_t vocabulary) {
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary) {
      fail(ErrorKind::Input, "a token id must be from 0 to {}, not {}", vocabulary - 1, token);
    }
  }
}

bool has_finite_best(std::span<const float> scores) {
  const auto is_nan = [](float score) { return std::isnan(score); };
  return std::ranges::none_of(scores, is_nan) && std::isfinite(std::ranges::max(scores));
}

}  // namespace

RunCall run_on(Runtime& runtime, const Executable& executable, const Runtime::Poll& poll) {
  return [&runtime, &executable, &poll](const Call& call) {
    if (poll) poll();  // a small model's calls end before the runtime would
    const Entry& entry = executable.entries.at(call.step.entry.index);
    std::vector<std::vector<int32_t>> values;
    std::vector<std::span<const std::byte>> inputs;
    for (const Port& port : entry.inputs) {
      inputs.push_back(std::as_bytes(std::span(values.emplace_back(call.input(port.name)))));
    }
    std::vector<float> logits(element_count(entry.outputs.at(0).shape));
    const std::span<std::byte> output = std::as_writable_bytes(std::span(logits));
    runtime.run(call.step.entry.index, inputs, {&output, 1}, poll);
    return logits;
  };
}

void check_prompt(const LanguageModel& model, const Prompt& prompt, const GenerateOptions& options) {
  if (options.use_generation_config) check_followed(model.rules);
  check_sampling(options.sampling);
  check_tokens(prompt.tokens, model.vocabulary);
  check_tokens(prompt.forced, model.vocabulary);
}

void Continuations::add(RequestId request, Prompt prompt, const GenerateOptions& options, int64_t earlier_copies) {
  const Sampler sampler(options.sampling, prompt.tokens, earlier_copies);
  sequences_.emplace(request, Sequence{std::move(prompt), options, sampler});
}

std::vector<NewToken> Continuations::run(const Step& step, const RunCall& run_call) {
  Call call{model_, step};
  for (const Work& work : step.work) {
    call.tokens.push_back(std::span(sequences_.at(work.request).prompt.tokens).subspan(work.cached, work.tokens));
  }
  logits_ = run_call(call);

  std::vector<NewToken> made;
  for (size_t nth = 0; nth < step.work.size(); ++nth) {
    if (!step.work[nth].gives_token()) continue;
    ensure(std::ssize(logits_) == step.entry.sequences * model_.vocabulary, "a call gave {} logits", logits_.size());
    const RequestId id = step.work[nth].request;
    Sequence& sequence = sequences_.at(id);
    const auto row = std::span(logits_).subspan(call.row(nth) * model_.vocabulary, model_.vocabulary);
    const Token token = sequence.prompt.tokens.emplace_back(choose(sequence, row));
    const bool is_end = !sequence.options.ignore_eos && std::ranges::count(model_.end_tokens, token) > 0;
    const bool is_full = ++sequence.new_tokens == sequence.prompt.max_new_tokens;
    made.push_back({static_cast<size_t>(id), token, is_end || is_full, row, is_end});
  }
  return made;
}

Token Continuations::choose(Sequence& sequence, std::span<const float> logits) const {
  if (sequence.new_tokens < std::ssize(sequence.prompt.forced)) return sequence.prompt.forced[sequence.new_tokens];
  if (!has_finite_best(logits)) {
    fail(ErrorKind::Run, "the logits are not finite: the model overflows this precision; try bf16 or f32");
  }
  std::vector<float> scores(logits.begin(), logits.end());
  if (sequence.options.use_generation_config) {
    apply_rules(model_.rules, model_.end_tokens, sequence.prompt.tokens, sequence.new_tokens, scores);
  }
  if (!has_finite_best(scores)) {
    fail(ErrorKind::Run, "the checkpoint's generation config leaves no token to choose; generate without it");
  }
  return sequence.sampler.choose(scores);
}

}  // namespace tilecast::serving
