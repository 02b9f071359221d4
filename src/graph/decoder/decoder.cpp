#include "graph/decoder/decoder.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "graph/compositions/norms.h"
#include "graph/decoder/rotary.h"
#include "graph/elements.h"
#include "graph/rules.h"

namespace tilecast {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr auto kEmbedding = "model.embed_tokens";

// Gives both entries the same sources, so that each is stored once.
class Weights {
 public:
  Weights(const DecoderConfig& config, const DecoderSizes& sizes, std::optional<NamedWeights> given)
      : has_data_(given.has_value()), named_(std::move(given).value_or(NamedWeights())) {
    const int64_t positions = sizes.max_len + 1;  // the last is for padding
    const Shape shape = rotary_table_shape(positions, config.head_size);
    check_shape(shape);
    rotary_ = has_data_ ? rotary_table(config.rotary, positions, config.head_size) : without_data(shape);
  }

  const Constant& rotary() const { return rotary_; }

  const Constant& get(const std::string& name, const Shape& shape) {
    check_shape(shape);
    if (!has_data_ && !named_.contains(name)) named_.emplace(name, without_data(shape));
    const auto found = named_.find(name);
    if (found == named_.end()) {
      fail(ErrorKind::Model, "the checkpoint has no tensor '{}', which its config.json calls for", name);
    }
    if (found->second.view.shape != shape) {
      fail(ErrorKind::Model, "the checkpoint's tensor '{}' is {}, but its config.json calls for {}", name,
           shape_text(found->second.view.shape), shape_text(shape));
    }
    return found->second;
  }

 private:
  static Constant without_data(const Shape& shape) { return dense_constant(Format::F32, shape, {}); }

  bool has_data_;
  NamedWeights named_;
  Constant rotary_;
};

// What the layers with one kind of cache share.
struct CacheInputs {
  int64_t capacity = 0;
  std::vector<std::vector<ValueId>> operands;  // for each sequence, CachedAttention's operands from Bias on
};

// Activations are [batch * Q, width].
class EntryBuilder {
 public:
  EntryBuilder(const DecoderConfig& config, const DecoderSizes& sizes, Weights& weights, int64_t queries)
      : config_(config), sizes_(sizes), weights_(weights), queries_(queries), rows_(sizes.batch * queries) {}

  Graph build() {
    builder_.set_layer("inputs");
    const Value tokens = input("tokens", {sizes_.batch, queries_});
    const Value positions = input("positions", {sizes_.batch, queries_});
    const Value lengths = input("lengths", {sizes_.batch});
    const CacheInputs full = use_cache(sizes_.max_len, sizes_.max_len + queries_, lengths, positions);
    const int64_t ring_capacity = ring_rows(config_, sizes_);
    const CacheInputs ring =
        ring_capacity == 0 ? full
                           : use_cache(ring_capacity, config_.window, lengths, input("ring_slots", tokens.shape()));

    builder_.set_layer("model.rotary_emb");
    const Value angles = literal(weights_.rotary()).gather(positions.reshape({rows_}));
    builder_.set_layer(kEmbedding);
    Value x = matrix(kEmbedding, config_.vocabulary, config_.hidden).gather(tokens.reshape({rows_}));
    for (int64_t layer = 0; layer < std::ssize(config_.sliding); ++layer) {
      const std::string name = fmt::format("model.layers.{}.", layer);
      const CacheInputs& cache = config_.sliding[layer] ? ring : full;
      x = x + attention(name + "self_attn", norm(name + "input_layernorm", x), angles, layer, cache);
      x = x + mlp(name + "mlp", norm(name + "post_attention_layernorm", x));
    }
    builder_.output("logits", head(x));
    return builder_.finish();
  }

 private:
  Value value(ValueId id) { return {builder_, id}; }
  Value input(const std::string& name, const Shape& shape) { return value(builder_.input(name, {Format::I32, shape})); }
  Value literal(const Constant& constant) { return value(builder_.literal(constant, Format::F32)); }
  Value weight(const std::string& name, const Shape& shape) { return literal(weights_.get(name, shape)); }
  Value matrix(const std::string& name, int64_t rows, int64_t columns) {
    return weight(name + ".weight", {rows, columns});
  }

  // first, first - 1, ...
  Value countdown(int64_t first, const Shape& shape) {
    Shape values(element_count(shape));
    std::ranges::generate(values, [&] { return first--; });
    return value(builder_.integers({Format::I32, shape}, values));
  }

  Value causal_bias(int64_t window) {
    std::vector<double> bias;
    for (int64_t query = 0; query < queries_; ++query) {
      for (int64_t key = 0; key < queries_; ++key) bias.push_back(key <= query && query - key < window ? 0 : kHidden);
    }
    return value(builder_.floats({Format::F32, {queries_, queries_}}, bias));
  }

  // Row r of a ring holds the token that lies (length - 1 - r) mod capacity before the newest cached one.
  Value ring_bias(const Value& length, int64_t capacity, int64_t window) {
    const Value age =
        (length + countdown(capacity - 1, {capacity})).apply(Arithmetic::Rem, static_cast<double>(capacity));
    const Value in_reach = age.apply(Arithmetic::Less, countdown(window - 1, {queries_, 1}));
    return select(in_reach, value(builder_.full({Format::F32, {}}, 0)),
                  value(builder_.full({Format::F32, {}}, kHidden)));
  }

  CacheInputs use_cache(int64_t capacity, int64_t window, const Value& lengths, const Value& slots) {
    builder_.set_layer("attention_mask");
    const Value bias = causal_bias(window);
    CacheInputs use{capacity};
    for (int64_t sequence = 0; sequence < sizes_.batch; ++sequence) {
      const Value length = lengths.slice(0, sequence, 1);
      use.operands.push_back({bias, length, slots.slice(0, sequence, 1).reshape({queries_})});
      if (capacity + queries_ > window) use.operands.back().push_back(ring_bias(length, capacity, window));
    }
    return use;
  }

  Value norm(const std::string& name, const Value& x) {
    builder_.set_layer(name);
    return compose::rms_normalise(x, {x.rank() - 1}, config_.norm_epsilon) * weight(name + ".weight", {x.extent(-1)});
  }

  Value times_transposed(const Value& x, const Value& weights) {
    return value(builder_.matmul(x, weights.transpose({1, 0})));
  }

  Value linear(const std::string& name, const Value& x, int64_t outputs, bool has_bias) {
    builder_.set_layer(name);
    const Value product = times_transposed(x, matrix(name, outputs, x.extent(-1)));
    return has_bias ? product + weight(name + ".bias", {outputs}) : product;
  }

  Value attention(const std::string& name, const Value& x, const Value& angles, int64_t layer,
                  const CacheInputs& cache) {
    const auto project = [&](const std::string& letter, const Shape& shape) {
      return linear(name + "." + letter + "_proj", x, element_count(shape) / rows_, config_.qkv_bias).reshape(shape);
    };
    const auto positioned = [&](const std::string& letter, const Shape& shape) {
      Value heads = project(letter, shape);
      if (config_.qk_norm) heads = norm(name + "." + letter + "_norm", heads);
      builder_.set_layer(name + "." + letter + "_rotary");
      return rotate(heads, angles);
    };
    const Value q = positioned("q", {rows_, config_.kv_heads, config_.heads / config_.kv_heads, config_.head_size});
    const Value k = positioned("k", {rows_, config_.kv_heads, config_.head_size});
    const Value v = project("v", k.shape());

    builder_.set_layer(name);
    const double scale = 1 / std::sqrt(static_cast<double>(config_.head_size));
    std::vector<Value> results;
    for (int64_t sequence = 0; sequence < sizes_.batch; ++sequence) {
      std::vector<ValueId> operands;
      for (const Value& all : {q, k, v}) operands.push_back(all.slice(0, sequence * queries_, queries_));
      std::ranges::copy(cache.operands[sequence], std::back_inserter(operands));
      const auto number = static_cast<int32_t>(layer * sizes_.batch + sequence);
      results.push_back(value(builder_.cached_attention({scale, number, cache.capacity}, std::move(operands))));
    }
    const Value joined = concat(results, 0).reshape({rows_, config_.heads * config_.head_size});
    return linear(name + ".o_proj", joined, config_.hidden, config_.output_bias);
  }

  Value mlp(const std::string& name, const Value& x) {
    const Value gate = linear(name + ".gate_proj", x, config_.intermediate, config_.mlp_bias);
    const Value activated = gate * gate.apply(Arithmetic::Sigmoid);
    const Value up = linear(name + ".up_proj", x, config_.intermediate, config_.mlp_bias);
    return linear(name + ".down_proj", activated * up, config_.hidden, config_.mlp_bias);
  }

  Value head(const Value& x) {
    builder_.set_layer("last_tokens");
    const Value last = norm("model.norm", queries_ > 1 ? x.gather(input("last_rows", {sizes_.batch})) : x);
    builder_.set_layer("lm_head");
    return times_transposed(
        last, matrix(config_.tied_embeddings ? kEmbedding : "lm_head", config_.vocabulary, config_.hidden));
  }

  const DecoderConfig& config_;
  const DecoderSizes& sizes_;
  Weights& weights_;
  int64_t queries_;
  int64_t rows_;
  GraphBuilder builder_;
};

void check_config(const DecoderConfig& config, const DecoderSizes& sizes) {
  ensure(std::min({config.vocabulary, config.hidden, config.intermediate, config.heads, config.kv_heads,
                   config.head_size, sizes.batch, sizes.max_len, sizes.chunk}) > 0,
         "a decoder's sizes must be positive");
  if (config.heads % config.kv_heads != 0) {
    fail(ErrorKind::Model, "num_attention_heads ({}) must be a multiple of num_key_value_heads ({})", config.heads,
         config.kv_heads);
  }
  if (config.head_size % 2 != 0) {
    fail(ErrorKind::Model, "head_dim is {}, but rotary embeddings need an even number", config.head_size);
  }
}

}  // namespace

// The newest token of a window is never in the cache, so a decode step sees the whole ring and needs no mask.
int64_t ring_rows(const DecoderConfig& config, const DecoderSizes& sizes) {
  const bool forgets = config.window < sizes.max_len && std::ranges::count(config.sliding, true) > 0;
  return forgets ? std::max<int64_t>(config.window - 1, 1) : 0;
}

Module describe_decoder(const DecoderConfig& config, const DecoderSizes& sizes, std::optional<NamedWeights> weights) {
  check_config(config, sizes);
  Weights shared(config, sizes, std::move(weights));
  Module module;
  module.entries.push_back({"decode", EntryBuilder(config, sizes, shared, 1).build()});
  module.entries.push_back({"prefill", EntryBuilder(config, sizes, shared, sizes.chunk).build()});
  return module;
}

}  // namespace tilecast
