#include "serving/token_rules.h"

#include <algorithm>
#include <limits>

namespace tilecast::serving {
namespace {

using Tokens = std::span<const Token>;

void ban(Tokens tokens, std::span<float> scores) {
  for (const Token token : tokens) {
    if (token >= 0 && token < std::ssize(scores)) scores[token] = -std::numeric_limits<float>::infinity();
  }
}

void ban_completing(Tokens word, Tokens seen, std::span<float> scores) {
  if (word.empty() || word.size() - 1 > seen.size()) return;
  if (std::ranges::equal(word.first(word.size() - 1), seen.last(word.size() - 1))) ban(word.last(1), scores);
}

void penalise_once_each(Tokens seen, float penalty, std::span<float> scores) {
  std::vector<bool> is_done(scores.size());
  for (const Token token : seen) {
    if (is_done[token]) continue;
    is_done[token] = true;
    scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
  }
}

}  // namespace

void apply_rules(const TokenRules& rules, Tokens end_tokens, Tokens seen, int64_t new_tokens, std::span<float> scores) {
  if (rules.repetition_penalty != 1) penalise_once_each(seen, rules.repetition_penalty, scores);
  const int64_t ngram = rules.no_repeat_ngram_size;
  for (int64_t at = 0; ngram > 0 && ngram <= std::ssize(seen) - at; ++at) {
    ban_completing(seen.subspan(at, ngram), seen, scores);
  }
  for (const std::vector<Token>& word : rules.bad_words_ids) {
    const bool is_end = word.size() == 1 && std::ranges::count(end_tokens, word[0]) > 0;
    if (!is_end) ban_completing(word, seen, scores);
  }
  ban(rules.suppress_tokens, scores);
  if (new_tokens == 0) ban(rules.begin_suppress_tokens, scores);
  if (std::ssize(seen) < rules.min_length || new_tokens < rules.min_new_tokens) ban(end_tokens, scores);
}

}  // namespace tilecast::serving
