#include "serving/generate.h"

#include <map>

namespace tilecast::serving {
namespace {

std::vector<int64_t> count_earlier_copies(std::span<const Prompt> prompts) {
  std::map<std::vector<Token>, int64_t> seen;
  std::vector<int64_t> copies;
  for (const Prompt& prompt : prompts) copies.push_back(seen[prompt.tokens]++);
  return copies;
}

}  // namespace

void generate(const LanguageModel& model, std::span<const Prompt> prompts, const GenerateOptions& options,
              const RunCall& run, const OnToken& on_token) {
  Scheduler scheduler(model.capacity);
  for (const Prompt& prompt : prompts) {
    check_prompt(model, prompt, options);
    scheduler.add(std::ssize(prompt.tokens), prompt.max_new_tokens);
  }
  const std::vector<int64_t> copies = count_earlier_copies(prompts);

  Continuations continuations(model);
  while (const std::optional<Step> step = scheduler.next_step()) {
    for (const Work& work : step->work) {
      const RequestId id = work.request;
      if (!continuations.contains(id)) continuations.add(id, prompts[id], options, copies[id]);
    }
    for (const NewToken& made : continuations.run(*step, run)) {
      if (on_token(made) && !made.is_last) continue;
      const auto id = static_cast<RequestId>(made.prompt);
      scheduler.end(id);
      continuations.erase(id);
    }
  }
}

}  // namespace tilecast::serving
