#include "serving/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/error.h"

namespace tilecast::serving {
namespace {

std::mt19937_64 seeded(uint64_t seed, std::span<const Token> prompt, int64_t earlier_copies) {
  std::vector<uint32_t> words(prompt.begin(), prompt.end());
  for (const uint64_t word : {seed, seed >> 32, static_cast<uint64_t>(earlier_copies)}) {
    words.push_back(static_cast<uint32_t>(word));
  }
  std::seed_seq sequence(words.begin(), words.end());
  return std::mt19937_64(sequence);
}

// Likeliest first, wherever the order matters. Ties go to the lower token.
std::vector<Token> candidates(std::span<const float> scores, const Sampling& sampling) {
  std::vector<Token> tokens(scores.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto is_likelier = [&](Token a, Token b) { return scores[a] != scores[b] ? scores[a] > scores[b] : a < b; };
  const bool is_cut = sampling.top_k > 0 && sampling.top_k < std::ssize(tokens);
  if (is_cut) {
    std::ranges::nth_element(tokens, tokens.begin() + sampling.top_k, is_likelier);
    tokens.resize(sampling.top_k);
  }
  if (is_cut || sampling.top_p < 1) std::ranges::sort(tokens, is_likelier);
  return tokens;
}

}  // namespace

void check_sampling(const Sampling& sampling) {
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0) {
    fail(ErrorKind::Input, "temperature must be a number of at least 0, not {}", sampling.temperature);
  }
  if (sampling.top_k < 0) fail(ErrorKind::Input, "top_k cannot be negative, but is {}", sampling.top_k);
  if (std::isnan(sampling.top_p) || sampling.top_p < 0 || sampling.top_p > 1) {
    fail(ErrorKind::Input, "top_p must be a number from 0 to 1, not {}", sampling.top_p);
  }
}

Sampler::Sampler(const Sampling& sampling, std::span<const Token> prompt, int64_t earlier_copies)
    : sampling_(sampling), random_(seeded(sampling.seed, prompt, earlier_copies)) {}

Token Sampler::choose(std::span<const float> scores) {
  const auto best = std::ranges::max_element(scores);
  if (sampling_.temperature == 0) return static_cast<Token>(best - scores.begin());
  const std::vector<Token> tokens = candidates(scores, sampling_);
  std::vector<double> totals;
  totals.reserve(tokens.size());
  double total = 0;
  for (const Token token : tokens) {
    total += std::exp((static_cast<double>(scores[token]) - *best) / sampling_.temperature);
    totals.push_back(total);
  }
  const double nucleus = *std::ranges::lower_bound(totals, sampling_.top_p * total);
  // Above 0, so that no banned token is drawn. The standard's own distributions differ between libraries.
  const double uniform = static_cast<double>((random_() >> 11) + 1) * 0x1p-53;
  return tokens[std::ranges::lower_bound(totals, uniform * nucleus) - totals.begin()];
}

}  // namespace tilecast::serving
