// Chooses the next token from its scores.
#pragma once

#include <cstdint>
#include <random>
#include <span>

#include "serving/token_rules.h"

namespace tilecast::serving {

struct Sampling {
  double temperature = 0;  // 0 takes the likeliest token
  int64_t top_k = 0;       // 0 keeps all
  double top_p = 1;
  uint64_t seed = 0;
};

// Refuses (ErrorKind::Input) a value out of range.
void check_sampling(const Sampling& sampling);

// For one sequence. Its draws follow from the seed, its prompt, and how many equal prompts came before it. So its
// neighbours do not change its tokens, and yet copies of a prompt get different samples.
class Sampler {
 public:
  Sampler(const Sampling& sampling, std::span<const Token> prompt, int64_t earlier_copies);

  // No score may be NaN, and the largest must be finite.
  Token choose(std::span<const float> scores);

 private:
  Sampling sampling_;
  std::mt19937_64 random_;
};

}  // namespace tilecast::serving
