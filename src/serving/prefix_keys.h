// The keys of a prompt's pieces, for the prefix cache. With pieces of 0 tokens there are none.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "serving/block_pool.h"
#include "serving/token_rules.h"

namespace tilecast::serving {

std::vector<PrefixKey> keys_of_tokens(std::span<const Token> prompt, int64_t piece_tokens);

// For a trace, which has a hash for each `hash_tokens` at the start of a prompt.
std::vector<PrefixKey> keys_of_hashes(std::span<const uint64_t> hashes, int64_t hash_tokens, int64_t prompt_tokens,
                                      int64_t piece_tokens);

}  // namespace tilecast::serving
