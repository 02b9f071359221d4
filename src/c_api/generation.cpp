// Generating tokens with a language model.
#include <algorithm>
#include <limits>
#include <utility>

#include "c_api/handles.h"
#include "c_api/status.h"
#include "serving/generate.h"

using namespace tilecast;
using namespace tilecast::c_api;

namespace {

tilecast_generate_options given_or_default(const tilecast_generate_options* options) {
  if (options == nullptr) return {};
  if (options->struct_size != sizeof *options) {
    fail(ErrorKind::Input,
         "options.struct_size is {}, but this library's is {}. Set it to sizeof(tilecast_generate_options), and use a "
         "library at least as new as the header",
         options->struct_size, sizeof *options);
  }
  return *options;
}

std::vector<serving::Prompt> prompts_of(std::span<const tilecast_sequence> sequences,
                                        const serving::Capacity& capacity) {
  const auto count = [](size_t size) { return std::min<size_t>(size, std::numeric_limits<int64_t>::max()); };
  std::vector<serving::Prompt> prompts;
  for (const tilecast_sequence& each : sequences) {
    const auto new_tokens = static_cast<int64_t>(count(each.max_new_tokens));
    capacity.check_fits(static_cast<int64_t>(count(each.prompt_count)), new_tokens);
    required(each.prompt, fmt::format("sequences[{}].prompt", prompts.size()));
    if (new_tokens > 0) required(each.new_tokens, fmt::format("sequences[{}].new_tokens", prompts.size()));
    prompts.push_back({{each.prompt, each.prompt + each.prompt_count}, new_tokens});
  }
  return prompts;
}

// A caller's exclusive use of the model's cache.
class Turn {
 public:
  explicit Turn(Generator& generator) : generator_(generator), lock_(generator.mutex) {
    if (std::exchange(generator.is_busy, true)) {
      fail(ErrorKind::Input, "tilecast_generate was called from its own on_token; let the first call end");
    }
  }
  ~Turn() { generator_.is_busy = false; }

 private:
  Generator& generator_;
  std::scoped_lock<std::recursive_mutex> lock_;
};

}  // namespace

tilecast_status tilecast_generate(tilecast_runtime* runtime, tilecast_sequence* sequences, size_t sequence_count,
                                  const tilecast_generate_options* options) {
  return guarded([&] {
    const std::span all(sequence_count > 0 ? required(sequences, "sequences") : sequences, sequence_count);
    for (tilecast_sequence& each : all) each.new_count = 0;
    const tilecast_generate_options given = given_or_default(options);
    Generator& generator = required(runtime, "runtime")->generator.get();
    const Turn turn(generator);
    if (!generator.model) generator.model = serving::read_language_model(*runtime->executable);

    const auto on_token = [&](const serving::NewToken& made) {
      tilecast_sequence& sequence = all[made.prompt];
      sequence.new_tokens[sequence.new_count++] = made.token;
      const tilecast_token token{made.prompt, made.token, made.is_last ? 1 : 0, made.logits.data(), made.logits.size()};
      return given.on_token == nullptr || given.on_token(given.user, &token) == 0;
    };
    const serving::GenerateOptions chosen{
        .sampling = {given.temperature, given.top_k, given.top_p == 0 ? 1 : given.top_p, given.seed},
        .ignore_eos = given.ignore_eos != 0,
        .use_generation_config = given.ignore_generation_config == 0};
    const Runtime::Poll no_poll;
    serving::generate(*generator.model, prompts_of(all, generator.model->capacity), chosen,
                      serving::run_on(runtime->runtime, *runtime->executable, no_poll), on_token);
  });
}
