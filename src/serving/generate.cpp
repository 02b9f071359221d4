#include "serving/generate.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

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

std::vector<int64_t> count_earlier_copies(std::span<const Prompt> prompts) {
  std::map<std::vector<Token>, int64_t> seen;
  std::vector<int64_t> copies;
  for (const Prompt& prompt : prompts) copies.push_back(seen[prompt.tokens]++);
  return copies;
}

bool has_finite_best(std::span<const float> scores) {
  const auto is_nan = [](float score) { return std::isnan(score); };
  return std::ranges::none_of(scores, is_nan) && std::isfinite(std::ranges::max(scores));
}

// A prompt that is being continued.
struct Sequence {
  Sequence(const Prompt& prompt, const Sampling& sampling, int64_t earlier_copies)
      : tokens(prompt.tokens), forced(prompt.forced), sampler(sampling, prompt.tokens, earlier_copies) {}

  Token extend(std::span<const float> logits, const TokenRules& rules, std::span<const Token> end_tokens) {
    if (new_tokens < std::ssize(forced)) return tokens.emplace_back(forced[new_tokens++]);
    if (!has_finite_best(logits)) {
      fail(ErrorKind::Run, "the logits are not finite: the model overflows this precision; try bf16 or f32");
    }
    std::vector<float> scores(logits.begin(), logits.end());
    apply_rules(rules, end_tokens, tokens, new_tokens++, scores);
    if (!has_finite_best(scores)) {
      fail(ErrorKind::Run, "the checkpoint's generation config leaves no token to choose; generate without it");
    }
    return tokens.emplace_back(sampler.choose(scores));
  }

  std::vector<Token> tokens;
  std::span<const Token> forced;
  int64_t new_tokens = 0;
  Sampler sampler;
};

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

void generate(const LanguageModel& model, std::span<const Prompt> prompts, const GenerateOptions& options,
              const RunCall& run, const OnToken& on_token) {
  const TokenRules rules = options.use_generation_config ? model.rules : TokenRules();
  check_followed(rules);
  check_sampling(options.sampling);
  Scheduler scheduler(model.capacity);
  for (const Prompt& prompt : prompts) {
    check_tokens(prompt.tokens, model.vocabulary);
    check_tokens(prompt.forced, model.vocabulary);
    scheduler.add(std::ssize(prompt.tokens), prompt.max_new_tokens);
  }
  const std::vector<int64_t> copies = count_earlier_copies(prompts);

  std::map<RequestId, Sequence> running;
  while (const std::optional<Step> step = scheduler.next_step()) {
    Call call{model, *step};
    for (const Work& work : step->work) {
      const RequestId id = work.request;
      const Sequence& sequence = running.try_emplace(id, prompts[id], options.sampling, copies[id]).first->second;
      call.tokens.push_back(std::span(sequence.tokens).subspan(work.cached, work.tokens));
    }
    const std::vector<float> logits = run(call);
    ensure(std::ssize(logits) == step->entry.sequences * model.vocabulary, "a call gave {} logits", logits.size());

    for (size_t nth = 0; nth < step->work.size(); ++nth) {
      if (!step->work[nth].gives_token()) continue;
      const RequestId id = step->work[nth].request;
      Sequence& sequence = running.at(id);
      const auto row = std::span(logits).subspan(call.row(nth) * model.vocabulary, model.vocabulary);
      const Token token = sequence.extend(row, rules, model.end_tokens);
      const bool is_end = !options.ignore_eos && std::ranges::count(model.end_tokens, token) > 0;
      const bool is_last = is_end || sequence.new_tokens == prompts[id].max_new_tokens;
      if (on_token({static_cast<size_t>(id), token, is_last, row}) && !is_last) continue;
      scheduler.end(id);
      running.erase(id);
    }
  }
}

}  // namespace tilecast::serving
