// A product skips the zeros of its left operand only if it has many rows, and that changes no bit of the result.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <utility>

#include "harness.h"

namespace tilecast {
namespace {

constexpr int64_t kRowsOfDenseProduct = 8;

// Its axes are the rows, the columns and the depth.
TileCase mostly_zeros(Format format, const Axes& extents, std::mt19937_64& random) {
  TileCase tile{
      {.kind = TileKind::Mac, .accumulate = random() % 2 == 0, .rank = 3, .extents = extents, .source_count = 2}};
  TileOp& op = tile.op;
  op.result.format = Format::F32;
  op.sources[0].format = op.sources[1].format = format;
  tile.memories = {lay_out(op, op.result, {0, 1}), lay_out(op, op.sources[0], {0, 2}),
                   lay_out(op, op.sources[1], {2, 1})};
  std::normal_distribution<double> normal;
  for (size_t memory = 0; memory < tile.memories.size(); ++memory) {
    const Format each = memory == 0 ? Format::F32 : format;
    for (size_t at = 0; at < tile.memories[memory].size(); at += size_bytes(each)) {
      write_float(each, &tile.memories[memory][at], normal(random) * (memory == 1 && random() % 5 != 0 ? 0 : 1));
    }
  }
  return tile;
}

std::vector<std::byte> run_in_slices(TileCase tile) {
  TileOp& op = tile.op;
  for (int64_t rows = std::exchange(op.extents[0], kRowsOfDenseProduct); rows > 0; rows -= kRowsOfDenseProduct) {
    tile.memories[0] = tile.run();
    op.result.address += kRowsOfDenseProduct * op.result.strides[0];
    op.sources[0].address += kRowsOfDenseProduct * op.sources[0].strides[0];
  }
  return tile.memories[0];
}

TEST(SparseMac, GivesTheBitsOfADenseProduct) {
  std::mt19937_64 random(1);
  const auto from = [&](int64_t least, int64_t most) { return std::uniform_int_distribution(least, most)(random); };
  for (int round = 0; round < 24; ++round) {
    SCOPED_TRACE(round);
    const Format format = std::array{Format::Dlf16, Format::F16, Format::Bf16, Format::F32}.at(round % 4);
    const TileCase tile =
        mostly_zeros(format, {kRowsOfDenseProduct * from(2, 6), from(64, 280), from(20, 600)}, random);
    on_every_simd_target([&] { EXPECT_TRUE(tile.run() == run_in_slices(tile)); });
  }
}

TEST(SparseMac, ZeroTimesInfinityIsNotZero) {
  std::mt19937_64 random(2);
  for (const double special : {INFINITY, -INFINITY, NAN}) {
    TileCase tile = mostly_zeros(Format::F16, {32, 128, 200}, random);
    const TileOp& op = tile.op;
    constexpr int64_t kColumn = 37;
    constexpr int64_t kStep = 150;
    write_float(Format::F16, &tile.memories[2][address_at(op.sources[1], {0, kColumn, kStep})], special);
    for (int64_t row = 0; row < op.extents[0]; ++row) {
      write_float(Format::F16, &tile.memories[1][address_at(op.sources[0], {row, 0, kStep})], 0);
    }
    on_every_simd_target([&] {
      const std::vector<std::byte> result = tile.run();
      for (int64_t row = 0; row < op.extents[0]; ++row) {
        for (int64_t column = 0; column < op.extents[1]; ++column) {
          const double total = read_float(Format::F32, &result[address_at(op.result, {row, column})]);
          ASSERT_EQ(std::isnan(total), column == kColumn);
        }
      }
    });
  }
}

}  // namespace
}  // namespace tilecast
