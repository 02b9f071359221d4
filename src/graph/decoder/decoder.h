// A decoder-only language model (Llama, Mistral, Qwen2, Qwen3) as a module with the entries "decode" and "prefill".
//
// Both are one function of Q new tokens for each sequence: Q is 1 for decode, and the chunk for prefill. All inputs
// are of I32:
//   tokens      [batch, Q]
//   positions   [batch, Q]  also each token's row in a full cache; max_len marks padding
//   lengths     [batch]     how many tokens came before this call; 0 for an idle sequence
//   ring_slots  [batch, Q]  only with ring_rows() > 0: position mod ring_rows(), or ring_rows() for a token not kept
//   last_rows   [batch]     only with Q > 1: which of the batch * Q tokens to predict from
// The output is `logits` [batch, vocabulary].
#pragma once

#include <map>
#include <optional>
#include <string>

#include "graph/decoder/config.h"
#include "graph/module.h"

namespace tilecast {

// By their names in a Hugging Face checkpoint. Matrices are [outputs, inputs].
using NamedWeights = std::map<std::string, Constant>;

// Without weights the module can only be timed. A missing or misshapen weight is an ErrorKind::Model.
Module describe_decoder(const DecoderConfig& config, const DecoderSizes& sizes, std::optional<NamedWeights> weights);

// A sliding layer's cache is a ring of so many rows. It is 0 if no layer ever forgets a token.
int64_t ring_rows(const DecoderConfig& config, const DecoderSizes& sizes);

}  // namespace tilecast
