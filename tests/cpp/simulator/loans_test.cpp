#include "simulator/values/loans.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace tilecast::values {
namespace {

constexpr int64_t kFloat = sizeof(float);
constexpr int64_t kHalfBytes = 32 << 10;

// Does everything twice: with loans, and on a plain scratchpad.
struct Twins {
  explicit Twins(uint64_t seed) : random(seed) {
    for (float& weight : weights) weight = std::uniform_real_distribution<float>(-1, 1)(random);
  }

  int64_t pick(std::initializer_list<int64_t> choices) { return choices.begin()[random() % choices.size()]; }
  int64_t some_address() { return static_cast<int64_t>(random() % 2) * kHalfBytes + pick({0, 0, 256, 260, 4096}); }

  void copy(int64_t address, int64_t run_bytes, const Segment::Loop& runs, bool may_lend) {
    const auto* from = reinterpret_cast<const std::byte*>(&weights[random() % 1000]);
    loans.receive({&lent[address], from, run_bytes, runs, {}, may_lend});
    Copy{&plain[address], from, run_bytes, runs}.run();
  }

  void copy_at_random() {
    const int64_t run_bytes = pick({32, 64, 256});
    copy(some_address(), run_bytes,
         {.count = pick({1, 64, 70}),
          .source_stride = run_bytes * pick({0, 1, 3, 3}),
          .destination_stride = run_bytes + pick({0, 0, 0, 64})},
         pick({0, 1, 1, 1}) == 1);
  }

  // Returns whether it read the weights themselves.
  bool run(TileOp op) {
    run_tile(op, {plain.data(), {plain.data(), plain.data()}});
    TileMemories memories{lent.data(), {lent.data(), lent.data()}};
    loans.prepare(op, memories);
    run_tile(op, memories);
    return memories.sources[0] != lent.data() || memories.sources[1] != lent.data();
  }

  bool run_at_random() {
    TileOp op{.kind = TileKind::Reduce, .arithmetic = Arithmetic::Max, .accumulate = pick({0, 1}) == 1, .rank = 2};
    op.extents = {pick({1, 5, 40}), pick({1, 16, 64})};
    op.source_count = 1;
    const int64_t address = some_address();
    op.sources[0] = {.address = address, .strides = {pick({0, 64, 256, 260}), pick({kFloat, kFloat, 64})}};
    if (pick({0, 0, 0, 1}) == 1) {
      op.sources[0].address += op.sources[0].strides[0] * (op.extents[0] - 1);
      op.sources[0].strides[0] *= -1;
    }
    op.result = {.address = (address + kHalfBytes) % (2 * kHalfBytes), .strides = {pick({256, 320}), kFloat}};
    return run(op);
  }

  bool agree() {
    loans.settle({0, 2 * kHalfBytes});
    return lent == plain;
  }

  std::mt19937_64 random;
  std::vector<float> weights = std::vector<float>(1 << 15);
  std::vector<std::byte> plain = std::vector<std::byte>(2 * kHalfBytes);
  std::vector<std::byte> lent = plain;
  Loans loans{lent.data()};
};

TEST(Loans, LeaveEveryByteAsCopiesWould) {
  int borrowed = 0;
  for (uint64_t seed = 0; seed < 400; ++seed) {
    Twins twins(seed);
    for (int step = 0; step < 12; ++step) {
      twins.copy_at_random();
      borrowed += twins.run_at_random() ? 1 : 0;
    }
    ASSERT_TRUE(twins.agree()) << "seed " << seed;
  }
  EXPECT_GT(borrowed, 100);
}

TEST(Loans, AProductReadsColumnsOfTheWeightsWhereTheyLie) {
  Twins twins(1);
  twins.copy(0, 256, {.count = 64, .source_stride = 1024, .destination_stride = 256}, true);
  twins.copy(kHalfBytes, 2048, {}, false);
  EXPECT_TRUE(
      twins.run({.kind = TileKind::Mac,
                 .rank = 3,
                 .extents = {8, 64, 64},
                 .result = {.address = kHalfBytes + 4096, .strides = {256, kFloat, 0}},
                 .sources = {{{.address = kHalfBytes, .strides = {256, 0, kFloat}}, {.strides = {0, kFloat, 256}}}},
                 .source_count = 2}));
  EXPECT_EQ(std::vector(&twins.lent[0], &twins.lent[4096]), std::vector<std::byte>(4096));
  EXPECT_TRUE(twins.agree());
}

TEST(Loans, KeepTheOrderOfASum) {
  Twins twins(2);
  twins.copy(0, 100, {.count = 64, .source_stride = 400, .destination_stride = 100}, true);
  twins.run({.kind = TileKind::Reduce,
             .arithmetic = Arithmetic::Add,
             .rank = 2,
             .extents = {64, 25},
             .result = {.address = kHalfBytes},
             .sources = {{{.strides = {100, kFloat}}}},
             .source_count = 1});
  EXPECT_TRUE(twins.agree());
}

}  // namespace
}  // namespace tilecast::values
