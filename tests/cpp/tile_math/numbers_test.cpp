// Conversions bit for bit, and the special functions over all of fp32's range.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "harness.h"

namespace tilecast {
namespace {

constexpr int64_t kCodes = 1 << 16;

template <typename T>
TileCase map_of(Arithmetic arithmetic, Format from, const std::vector<T>& elements, Format to) {
  TileCase tile{{.arithmetic = arithmetic, .rank = 1, .extents = {std::ssize(elements)}, .source_count = 1}};
  tile.op.result.format = to;
  tile.op.sources[0].format = from;
  tile.memories = {lay_out(tile.op, tile.op.result, {0}), lay_out(tile.op, tile.op.sources[0], {0})};
  std::memcpy(tile.memories[1].data(), elements.data(), tile.memories[1].size());
  return tile;
}

// Unlike a comparison of values, this tells the two zeros apart.
void expect_exact_conversion(const TileCase& tile) {
  const TileOperand& from = tile.op.sources[0];
  const TileOperand& to = tile.op.result;
  std::vector<std::byte> expected = tile.memories[0];
  for_each_index(tile.op, [&](const Axes& index) {
    write_float(to.format, &expected[address_at(to, index)],
                read_float(from.format, &tile.memories[1][address_at(from, index)]));
  });
  const int64_t bytes = size_bytes(to.format);
  on_every_simd_target([&] {
    const std::vector<std::byte> actual = tile.run();
    for (size_t at = 0; at < actual.size(); at += bytes) {
      if (std::memcmp(&actual[at], &expected[at], bytes) == 0) continue;
      const double found = read_float(to.format, &actual[at]);
      const double wanted = read_float(to.format, &expected[at]);
      ASSERT_TRUE(std::isnan(found) && std::isnan(wanted)) << found << " is not " << wanted;
    }
  });
}

class ShortFloat : public testing::TestWithParam<Format> {
 protected:
  static float value_of(int code) {
    return static_cast<float>(read_float(GetParam(), reinterpret_cast<const std::byte*>(&code)));
  }
};

TEST_P(ShortFloat, EveryCodeWidensExactlyInEveryLayout) {
  std::vector<uint16_t> codes(kCodes);
  for (int code = 0; code < kCodes; ++code) codes[code] = static_cast<uint16_t>(code);
  TileCase tile = map_of(Arithmetic::Convert, GetParam(), codes, Format::F32);
  expect_exact_conversion(tile);

  tile.op.rank = 2;
  tile.op.extents = {256, 256};
  lay_out(tile.op, tile.op.result, {0, 1});
  lay_out(tile.op, tile.op.sources[0], {1, 0});
  expect_exact_conversion(tile);

  tile.op.sources[0].address = 2 * (kCodes - 1);
  tile.op.sources[0].strides = {-512, -2};
  expect_exact_conversion(tile);
}

TEST_P(ShortFloat, EveryCodeAndEveryTieNarrowsExactly) {
  std::vector<float> values;
  const auto add_around = [&](float value) {
    values.insert(values.end(), {value, std::nextafter(value, INFINITY), std::nextafter(value, -INFINITY)});
  };
  for (int code = 0; code < kCodes; ++code) {
    values.push_back(value_of(code));
    // Half a step up and, for the ends of the range, half a step beyond.
    const float half_step = (value_of(code ^ 1) - value_of(code)) / 2;
    add_around(value_of(code) + (code % 2 == 0 ? half_step : -half_step));
  }
  for (int exponent = -149; exponent <= 128; ++exponent) {
    for (const float below_one : {1.0f, 1 - 0x1p-9f, 1 - 0x1p-11f, 1 - 0x1p-12f}) {
      add_around(std::ldexp(below_one, exponent));
      add_around(std::ldexp(-below_one, exponent));
    }
  }
  values.insert(values.end(), {std::bit_cast<float>(0x7F800001), std::bit_cast<float>(0xFFFFFFFF)});
  expect_exact_conversion(map_of(Arithmetic::Convert, Format::F32, values, GetParam()));
}

INSTANTIATE_TEST_SUITE_P(TileMath, ShortFloat, testing::Values(Format::F16, Format::Bf16, Format::Dlf16),
                         [](const auto& info) { return std::string(name_of(info.param)); });

TEST(TileMath, EveryByteWidensExactlyInEveryLayout) {
  std::vector<uint8_t> codes(32 * 256);
  for (size_t at = 0; at < codes.size(); ++at) codes[at] = static_cast<uint8_t>(at + at / 256);
  for (const Format format : {Format::I8, Format::U8, Format::F8, Format::I4Low, Format::I4High, Format::F4Low,
                              Format::F4High, Format::E8M0}) {
    TileCase tile = map_of(Arithmetic::Convert, format, codes, Format::F32);
    expect_exact_conversion(tile);
    tile.op.rank = 2;
    tile.op.extents = {32, 256};
    lay_out(tile.op, tile.op.result, {0, 1});
    lay_out(tile.op, tile.op.sources[0], {1, 0});
    expect_exact_conversion(tile);
  }
}

TEST(TileMath, EveryTieAndExtremeNarrowsToBytesExactly) {
  std::vector<float> values{0.0f, -0.0f, INFINITY, -INFINITY, NAN, 1e30f, -1e30f, 1e-40f};
  for (int exponent = -16; exponent <= 2; ++exponent) {
    for (int steps = -600; steps <= 600; ++steps) {
      const float value = std::ldexp(static_cast<float>(steps), exponent);
      values.insert(values.end(), {value, std::nextafter(value, INFINITY), std::nextafter(value, -INFINITY)});
    }
  }
  for (const Format format : {Format::I8, Format::U8, Format::F8}) {
    expect_exact_conversion(map_of(Arithmetic::Convert, Format::F32, values, format));
  }
}

TEST(TileMath, SpecialFunctionsAreAccurateEverywhere) {
  using enum Arithmetic;
  std::vector<float> values{0.0f, -0.0f, 1.0f, INFINITY, -INFINITY, NAN, 0.49999997f, 88.72f, 88.73f, 8388607.5f};
  for (uint64_t bits = 1; bits <= UINT32_MAX; bits += 500'009) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (int step = -4000; step <= 4000; ++step) {
    const auto x = static_cast<float>(step);
    values.insert(values.end(), {x / 37, x / 257, 1 + x / 9973});
  }
  for (const Arithmetic op : {Exp, Log, Tanh, Erf, Sigmoid, Gelu, Sqrt, Floor, Round}) {
    const double tolerance = op == Floor || op == Round ? 0 : 1e-6;
    EXPECT_EQ(difference_from_reference(map_of(op, Format::F32, values, Format::F32), tolerance), "");
  }
}

}  // namespace
}  // namespace tilecast
