#include "serving/prefix_keys.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string_view>

namespace tilecast::serving {
namespace {

template <typename T>
uint64_t hash_of(std::span<const T> values) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

PrefixKey chained(PrefixKey before, uint64_t next) { return hash_of<uint64_t>(std::array{before, next}); }

}  // namespace

std::vector<PrefixKey> keys_of_tokens(std::span<const Token> prompt, int64_t piece_tokens) {
  std::vector<PrefixKey> keys;
  for (int64_t end = piece_tokens; piece_tokens > 0 && end <= std::ssize(prompt); end += piece_tokens) {
    keys.push_back(chained(keys.empty() ? 0 : keys.back(), hash_of(prompt.subspan(end - piece_tokens, piece_tokens))));
  }
  return keys;
}

std::vector<PrefixKey> keys_of_hashes(std::span<const uint64_t> hashes, int64_t hash_tokens, int64_t prompt_tokens,
                                      int64_t piece_tokens) {
  const int64_t known_tokens = std::min(prompt_tokens, std::ssize(hashes) * hash_tokens);
  std::vector<PrefixKey> keys;
  for (int64_t end = piece_tokens; piece_tokens > 0 && end <= known_tokens; end += piece_tokens) {
    const int64_t first = (end - piece_tokens) / hash_tokens, last = (end - 1) / hash_tokens;
    keys.push_back(chained(keys.empty() ? 0 : keys.back(), hash_of(hashes.subspan(first, last - first + 1))));
  }
  return keys;
}

}  // namespace tilecast::serving
