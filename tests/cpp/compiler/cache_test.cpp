// Attention over a cache, call after call, against plain causal attention over the whole sequence.
#include <gtest/gtest.h>

#include <limits>
#include <numeric>

#include "compiled.h"
#include "model_builder.h"
#include "random_graph.h"
#include "simulator/hazards.h"

namespace tilecast {
namespace {

constexpr int64_t kHeads = 2;
constexpr int64_t kGroup = 3;
constexpr int64_t kWidth = 16;
constexpr int64_t kChunk = 100;
constexpr int64_t kLength = 303;

Value causal_bias(ModelBuilder& model, int64_t size) {
  std::vector<double> values;
  for (int64_t at = 0; at < size * size; ++at)
    values.push_back(at % size > at / size ? -std::numeric_limits<double>::infinity() : 0);
  GraphBuilder& builder = model.next_layer();
  return {builder, builder.floats({Format::F32, {size, size}}, values)};
}

// Keys and values are the first two query heads of each group.
Value head(const Value& query, int64_t index) { return query.slice(2, index, 1).squeeze(2); }

Graph cached(int64_t tokens) {
  ModelBuilder model;
  const Value query = model.input({tokens, kHeads, kGroup, kWidth});
  const Value length = model.input({1}, Format::I32);
  const Value slots = model.input({tokens}, Format::I32);
  const std::vector<ValueId> inputs = {query,  head(query, 0), head(query, 1), causal_bias(model, tokens),
                                       length, slots};
  return model.finish(query.with(
      model.next_layer().add(primitive::CachedAttention{0.25, 0, kLength}, inputs, {Format::F32, query.shape()})));
}

Graph plain() {
  ModelBuilder model;
  const Value query = model.input({kLength, kHeads, kGroup, kWidth});
  const auto by_head = [](const Value& x) { return x.move_axis(0, 1).unsqueeze(1); };
  const Value bias = causal_bias(model, kLength);
  const ValueId result =
      model.next_layer().attention(query.move_axis(0, 2), by_head(head(query, 0)), by_head(head(query, 1)), bias, 0.25);
  return model.finish(query.with(result).move_axis(2, 0));
}

void expect_same_as_plain(const Target& target, int32_t devices) {
  static const std::vector<Tensor> kInputs = random_inputs(plain(), 1);
  static const Tensor kExpected = interpret(plain(), kInputs)[0];
  const Module module{{{"decode", cached(1)}, {"prefill", cached(kChunk)}}};
  const auto executable = std::make_shared<const Executable>(compile(module, target, {Format::F32, devices}));
  verify(*executable);

  Runtime runtime(executable, {.shuffle_seed = 1});
  std::vector<std::byte> result(kExpected.bytes.data.size());
  const int64_t token_bytes = std::ssize(result) / kLength;
  for (int32_t length = 0; length < kLength;) {
    const int32_t entry = length + kChunk <= kLength ? 1 : 0;
    std::vector<int32_t> slots(entry == 1 ? kChunk : 1);
    std::iota(slots.begin(), slots.end(), length);
    const auto part = [&](auto all) { return all.subspan(length * token_bytes, slots.size() * token_bytes); };
    const std::vector inputs = {part(kInputs[0].bytes.data), std::as_bytes(std::span<int32_t>(&length, 1)),
                                std::as_bytes(std::span(slots))};
    runtime.run(entry, inputs, std::vector{part(std::span(result))});
    length += static_cast<int32_t>(slots.size());
  }
  EXPECT_LT(relative_error({kExpected.type, Bytes::own(std::move(result))}, kExpected), 1e-5);
}

TEST(Cache, OnOneChiplet) { expect_same_as_plain(load_target("atom"), 1); }

TEST(Cache, InManyPredicatedPieces) {
  expect_same_as_plain(
      load_target("atom", {{"shared_memory.size_kib", int64_t{32}}, {"engine.scratchpad_kib", int64_t{32}}}), 1);
}

TEST(Cache, WithFewerKvHeadsThanShards) { expect_same_as_plain(load_target("rebel100"), 2); }

}  // namespace
}  // namespace tilecast
