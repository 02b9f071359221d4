// Paged attention over ragged batches, call after call, against plain causal attention over each whole sequence.
#include <gtest/gtest.h>

#include <limits>
#include <numeric>
#include <random>

#include "compiled.h"
#include "model_builder.h"
#include "random_graph.h"
#include "simulator/hazards.h"

namespace tilecast {
namespace {

constexpr int64_t kHeads = 2;
constexpr int64_t kGroup = 3;
constexpr int64_t kWidth = 16;
constexpr int64_t kChunk = 50;
constexpr int64_t kSteps = 3;
constexpr int64_t kMostTokens = 203;
// Each is a whole number of chunks, and is then continued for kSteps.
const Shape kPrompts = {200, 0, 50, 100, 0};
const int64_t kSequences = std::ssize(kPrompts);

Value causal_bias(ModelBuilder& model, int64_t size) {
  std::vector<double> values;
  for (int64_t at = 0; at < size * size; ++at)
    values.push_back(at % size > at / size ? -std::numeric_limits<double>::infinity() : 0);
  GraphBuilder& builder = model.next_layer();
  return {builder, builder.floats({Format::F32, {size, size}}, values)};
}

// Keys and values are the first two query heads of each group.
Value head(const Value& query, int64_t index) { return query.slice(3, index, 1).squeeze(3); }

Graph paged(int64_t sequences, int64_t tokens, int64_t block_rows) {
  ModelBuilder model;
  const int64_t blocks = ceil_div(kMostTokens, block_rows);
  const Value query = model.input({sequences, tokens, kHeads, kGroup, kWidth});
  const Value tables = model.input({sequences, blocks}, Format::I32);
  const Value lengths = model.input({sequences}, Format::I32);
  const Value slots = model.input({sequences * tokens}, Format::I32);
  const Value bias = causal_bias(model, tokens).broadcast({sequences, tokens, tokens});
  GraphBuilder& builder = model.next_layer();
  const TensorType pool{Format::F32, {kSequences * blocks * block_rows, kHeads, kWidth}};
  const ValueId pools[] = {builder.state({"keys", {}, 1}, pool), builder.state({"values", {}, 1}, pool)};
  const Value carry = query.with(builder.paged_attention(
      {0.25, 0, block_rows}, {query, head(query, 0), head(query, 1), bias, pools[0], pools[1], tables, lengths}));
  for (const int index : {0, 1}) {
    builder.update(pools[index], builder.scatter(pools[index], slots,
                                                 head(query, index).reshape({sequences * tokens, kHeads, kWidth})));
  }
  return model.finish(carry.slice(4, 0, kWidth) / carry.slice(4, kWidth + 1, 1));
}

Graph plain() {
  ModelBuilder model;
  const Value query = model.input({kSequences, kMostTokens, kHeads, kGroup, kWidth});
  const auto by_head = [](const Value& x) { return x.move_axis(1, 2).unsqueeze(2); };
  const Value bias = causal_bias(model, kMostTokens);
  const ValueId result =
      model.next_layer().attention(query.move_axis(1, 3), by_head(head(query, 0)), by_head(head(query, 1)), bias, 0.25);
  return model.finish(query.with(result).move_axis(3, 1));
}

// Runs an entry on the interpreter and on the chip.
class Calls {
 public:
  Calls(const Target& target, int32_t devices, int64_t block_rows)
      : block_rows_(block_rows),
        blocks_(ceil_div(kMostTokens, block_rows)),
        owned_(kSequences * blocks_),
        module_{{{"decode", paged(kSequences, 1, block_rows)}, {"prefill", paged(1, kChunk, block_rows)}}},
        executable_(std::make_shared<const Executable>(compile(module_, target, {Format::F32, devices}))),
        runtime_(executable_, {.shuffle_seed = 1}) {
    verify(*executable_);
    std::iota(owned_.begin(), owned_.end(), 0);
    std::ranges::shuffle(owned_, std::minstd_rand());
  }

  void expect_same_as_plain(int32_t entry, const Shape& sequences, const Shape& lengths, int64_t tokens) {
    static const std::vector<Tensor> kInputs = random_inputs(plain(), 1);
    static const std::vector<double> kQueries = kInputs[0].floats();
    static const std::vector<double> kExpected = interpret(plain(), kInputs)[0].floats();
    constexpr int64_t kRow = kHeads * kGroup * kWidth;
    std::vector<double> queries, expected;
    std::vector<int64_t> tables, slots;
    for (size_t at = 0; at < sequences.size(); ++at) {
      const int64_t first = (sequences[at] * kMostTokens + lengths[at]) * kRow;
      std::copy_n(kQueries.begin() + first, tokens * kRow, std::back_inserter(queries));
      std::copy_n(kExpected.begin() + first, tokens * kRow, std::back_inserter(expected));
      const auto table = owned_.begin() + sequences[at] * blocks_;
      std::copy_n(table, blocks_, std::back_inserter(tables));
      for (int64_t key = lengths[at]; key < lengths[at] + tokens; ++key) {
        slots.push_back(table[key / block_rows_] * block_rows_ + key % block_rows_);
      }
    }
    const Graph& graph = module_.entries[entry].graph;
    const auto type = [&](size_t input) { return graph[graph.inputs[input].value].type; };
    const std::vector inputs = {Tensor::of_floats(type(0), queries), Tensor::of_integers(type(1), tables),
                                Tensor::of_integers(type(2), {lengths.begin(), lengths.end()}),
                                Tensor::of_integers(type(3), slots)};
    const Tensor wanted = Tensor::of_floats(type(0), expected);
    EXPECT_LT(relative_error(interpret(graph, inputs, states_)[0], wanted), 1e-5);
    std::vector<std::span<const std::byte>> given;
    for (const Tensor& input : inputs) given.push_back(input.bytes.data);
    std::vector<std::byte> result(wanted.bytes.data.size());
    runtime_.run(entry, given, std::vector{std::span(result)});
    EXPECT_LT(relative_error({wanted.type, Bytes::own(std::move(result))}, wanted), 1e-5);
  }

 private:
  int64_t block_rows_;
  int64_t blocks_;
  Shape owned_;
  Module module_;
  Compiled executable_;
  Runtime runtime_;
  States states_;
};

void expect_same_as_plain(const Target& target, int32_t devices, int64_t block_rows) {
  Calls calls(target, devices, block_rows);
  for (int64_t sequence = 0; sequence < kSequences; ++sequence) {
    for (int64_t length = 0; length < kPrompts[sequence]; length += kChunk) {
      calls.expect_same_as_plain(1, {sequence}, {length}, kChunk);
    }
  }
  Shape lengths = kPrompts;
  for (int64_t step = 0; step < kSteps; ++step) {
    calls.expect_same_as_plain(0, axis_range(0, kSequences), lengths, 1);
    for (int64_t& length : lengths) ++length;
  }
}

Target with_sram(const char* chip, int64_t shared_kib, int64_t scratchpad_kib) {
  return load_target(chip, {{"shared_memory.size_kib", shared_kib}, {"engine.scratchpad_kib", scratchpad_kib}});
}

TEST(PagedAttention, OnOneChiplet) { expect_same_as_plain(load_target("atom"), 1, 64); }
TEST(PagedAttention, InBlocksOfAnOddSize) { expect_same_as_plain(load_target("atom"), 1, 17); }
TEST(PagedAttention, InManyPredicatedPieces) { expect_same_as_plain(with_sram("atom", 32, 32), 1, 16); }
TEST(PagedAttention, WithFewerKvHeadsThanShards) { expect_same_as_plain(with_sram("rebel100", 1024, 128), 2, 256); }

}  // namespace
}  // namespace tilecast
