// What tells one decoder-only language model from another, and the sizes that it is compiled for.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace tilecast {

// Rotary position embedding. Scaling slows the angles by `factor`, to stretch the context.
struct RotaryConfig {
  // Llama 3 slows only the pairs that turn seldom within the original context, and blends between the two counts.
  struct Band {
    double original_context = 0;
    double low_turns = 0;
    double high_turns = 0;
  };

  double theta = 10000;
  double factor = 1;
  std::optional<Band> band;
};

struct DecoderConfig {
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  double norm_epsilon = 0;
  RotaryConfig rotary;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;
  bool tied_embeddings = false;
  int64_t window = 0;         // in a sliding layer a token sees so many tokens, itself included
  std::vector<bool> sliding;  // one for each layer
};

struct DecoderSizes {
  int64_t batch = 1;
  int64_t max_len = 0;
  int64_t chunk = 0;  // tokens of each sequence in a prefill call
};

}  // namespace tilecast
