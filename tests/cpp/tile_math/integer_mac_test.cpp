// Products of bytes equal a scalar loop exactly, also where fp32 or 16 bits could not hold their sums.
#include <gtest/gtest.h>

#include <cstring>

#include "harness.h"

namespace tilecast {
namespace {

// Its axes are the rows, the columns and the depth.
TileCase product_of(Format left, const Axes& extents, std::mt19937_64& random) {
  TileCase tile{
      {.kind = TileKind::Mac, .accumulate = random() % 2 == 0, .rank = 3, .extents = extents, .source_count = 2}};
  TileOp& op = tile.op;
  op.result.format = Format::I32;
  op.sources[0].format = left;
  op.sources[1].format = Format::I8;
  tile.memories = {lay_out_oddly(op, op.result, {0, 1}, false, random),
                   lay_out_oddly(op, op.sources[0], {0, 2}, true, random),
                   lay_out_oddly(op, op.sources[1], {2, 1}, true, random)};
  for (std::vector<std::byte>& memory : tile.memories) {
    for (std::byte& byte : memory) byte = static_cast<std::byte>(random());
  }
  return tile;
}

void expect_exact(const TileCase& tile) {
  const TileOp& op = tile.op;
  std::vector<std::byte> expected = tile.memories[0];
  const auto source = [&](size_t at, const Axes& index) {
    return read_integer(op.sources.at(at).format, &tile.memories[at + 1][address_at(op.sources.at(at), index)]);
  };
  for_each_index(op, [&](const Axes& index) {
    std::byte* total = &expected[address_at(op.result, index)];
    const int64_t before = op.accumulate || index[2] > 0 ? read_integer(Format::I32, total) : 0;
    write_integer(Format::I32, total, before + source(0, index) * source(1, index));
  });
  on_every_simd_target([&] { EXPECT_TRUE(tile.run() == expected); });
}

TEST(IntegerMac, EqualsAScalarLoopInRandomLayouts) {
  std::mt19937_64 random(1);
  const auto up_to = [&](uint64_t most) { return static_cast<int64_t>(1 + random() % (1 + random() % most)); };
  for (int round = 0; round < 100; ++round) {
    SCOPED_TRACE(round);
    expect_exact(product_of(round % 2 == 0 ? Format::I8 : Format::U8, {up_to(20), up_to(70), up_to(700)}, random));
  }
}

TEST(IntegerMac, EqualsAScalarLoopAtTheExtremes) {
  std::mt19937_64 random(2);
  for (const auto& [format, left] : {std::pair(Format::I8, 0x80), {Format::I8, 0x7f}, {Format::U8, 0xff}}) {
    for (const int right : {0x80, 0x7f}) {
      for (const int64_t rows : {1, 7}) {
        TileCase tile = product_of(format, {rows, 17, 4099}, random);
        std::ranges::fill(tile.memories[1], static_cast<std::byte>(left));
        std::ranges::fill(tile.memories[2], static_cast<std::byte>(right));
        expect_exact(tile);
      }
    }
  }
}

}  // namespace
}  // namespace tilecast
