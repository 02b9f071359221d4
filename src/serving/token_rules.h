// What a checkpoint's generation config does to the scores of the next token, as in transformers.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tilecast::serving {

using Token = int32_t;

// Named as in generation_config.json. A token outside the vocabulary has no effect.
struct TokenRules {
  float repetition_penalty = 1;
  int64_t no_repeat_ngram_size = 0;
  int64_t min_length = 0;
  int64_t min_new_tokens = 0;
  std::vector<Token> suppress_tokens;
  std::vector<Token> begin_suppress_tokens;
  std::vector<std::vector<Token>> bad_words_ids;
  std::vector<std::string> not_followed;  // the config's other keys that would change the tokens
};

// `seen` is the prompt and then `new_tokens` more, all within the vocabulary. A banned token's score becomes -infinity.
void apply_rules(const TokenRules& rules, std::span<const Token> end_tokens, std::span<const Token> seen,
                 int64_t new_tokens, std::span<float> scores);

}  // namespace tilecast::serving
