// Random ops of each kind, in random formats and layouts, against the scalar reference.
#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/gtest.h>

#include <array>
#include <cmath>
#include <numeric>

#include "harness.h"

namespace tilecast {
namespace {

using enum Format;
constexpr std::array kVectorFormats{F32, F16, Bf16, Dlf16};
constexpr std::array kFloatFormats{F32, F32, F16, Bf16, Dlf16, Dlf16, F64};
constexpr std::array kIntegerFormats{I8, U8, I16, U16, I32, U32, I64, U64, Bool};
// Around the widths of vectors, strips and blocks.
constexpr std::array kExtents{1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 49, 70, 261, 2100};

class Maker {
 public:
  Maker(uint64_t seed, TileKind kind) : random_(seed) { op.kind = kind; }

  bool one_in(int count) { return random_() % count == 0; }
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  template <typename List>
  auto pick(const List& list) {
    return list[below(std::ssize(list))];
  }
  Format any_format() { return one_in(3) ? pick(kIntegerFormats) : pick(kFloatFormats); }

  std::vector<int> add_axes(int64_t count, int64_t most_points) {
    std::vector<int> axes;
    for (int64_t points = 1; std::ssize(axes) < count; points *= op.extents[op.rank++]) {
      do op.extents[op.rank] = pick(kExtents);
      while (points * op.extents[op.rank] > most_points);
      axes.push_back(op.rank);
    }
    return axes;
  }

  std::vector<int> some_of(std::vector<int> axes, int drop_one_in) {
    std::erase_if(axes, [&](int) { return one_in(drop_one_in); });
    return axes;
  }

  void add_result(Format format, const std::vector<int>& axes) { add(op.result, format, axes); }
  void add_source(Format format, const std::vector<int>& axes) { add(op.sources[op.source_count++], format, axes); }

  void add_immediate(Format format) {
    TileOperand& operand = op.sources[op.source_count++] = {format, true};
    draw(format, reinterpret_cast<std::byte*>(&operand.address));
    tile.memories.emplace_back();
  }

  TileCase tile;
  TileOp& op = tile.op;
  // Floats are few and short enough that sums are exact in any order, unless this is set.
  bool wild = false;
  bool units_only = false;  // so that products are exact too
  bool plain_layouts = false;

 private:
  void add(TileOperand& operand, Format format, const std::vector<int>& axes) {
    operand.format = format;
    auto memory =
        plain_layouts ? lay_out(op, operand, axes) : lay_out_oddly(op, operand, axes, &operand != &op.result, random_);
    const int64_t bytes = size_bytes(format);
    for (int64_t at = operand.address % bytes; at < std::ssize(memory); at += bytes) draw(format, &memory[at]);
    tile.memories.push_back(std::move(memory));
  }

  void draw(Format format, std::byte* element) {
    if (units_only) return write_float(format, element, one_in(2) ? 1 : -1);
    if (!wild) return write_float(format, element, static_cast<double>(below(17) - 8) / (is_float(format) ? 4 : 1));
    if (!is_float(format)) {
      return write_integer(format, element,
                           one_in(4) ? pick(std::array{INT64_MIN, INT64_MAX, int64_t(random_())}) : below(80) - 10);
    }
    constexpr std::array kSpecial{0.0f, -0.0f, 0.5f, 2.5f, 1.0f, -1.0f, 1e-7f, 3e30f, INFINITY, -INFINITY, NAN};
    write_float(format, element, one_in(8) ? pick(kSpecial) : static_cast<float>(below(200'000) - 100'000) / 9973);
  }

  std::mt19937_64 random_;
};

std::vector<int> joined(std::initializer_list<std::vector<int>> lists) {
  std::vector<int> all;
  for (const auto& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

// Few elements make a case quick, and many cases cover more than a few large ones.
void check_cases(TileKind kind, int cases, const std::function<double(Maker&)>& make) {
  const auto seed = *rc::gen::noShrink(rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<uint64_t>()));
  for (int index = 0; index < cases; ++index) {
    Maker maker(seed + index, kind);
    const double tolerance = make(maker);
    RC_ASSERT(difference_from_reference(maker.tile, tolerance) == "");
  }
}

RC_GTEST_PROP(TileMath, MapMatchesTheReference, ()) {
  check_cases(TileKind::Map, 8, [](Maker& maker) {
    TileOp& op = maker.op;
    op.arithmetic = static_cast<Arithmetic>(maker.one_in(4) ? 0 : maker.below(kArithmetic.size()));
    const ArithmeticInfo& info = info_of(op.arithmetic);
    maker.wild = true;
    const auto axes = maker.add_axes(maker.below(maker.one_in(8) ? kMaxAxes + 1 : 4), maker.one_in(8) ? 6000 : 600);
    maker.add_result(maker.any_format(), axes);
    for (int source = 0; source < info.sources; ++source) {
      const Format format = info.domain == ArithmeticInfo::Any      ? maker.any_format()
                            : info.domain == ArithmeticInfo::Floats ? maker.pick(kFloatFormats)
                                                                    : maker.pick(kIntegerFormats);
      maker.one_in(8) ? maker.add_immediate(format) : maker.add_source(format, maker.some_of(axes, 6));
    }
    if (maker.one_in(2) && size_bytes(op.sources[0].format) == size_bytes(op.result.format)) {
      op.sources[0] = {op.sources[0].format, false, op.result.address, op.result.strides};
      maker.tile.in_place = true;
    }
    return info.special ? 1e-6 : 0;
  });
}

RC_GTEST_PROP(TileMath, ReduceMatchesTheReference, ()) {
  check_cases(TileKind::Reduce, 4, [](Maker& maker) {
    using enum Arithmetic;
    TileOp& op = maker.op;
    op.arithmetic = maker.pick(std::array{Add, Add, Mul, Max, Min});
    op.accumulate = maker.one_in(2);
    const bool floats = !maker.one_in(4);
    const bool product = maker.one_in(2);
    maker.wild = !floats || ((op.arithmetic == Max || op.arithmetic == Min) && maker.one_in(2));
    maker.units_only = floats && op.arithmetic == Mul;
    const auto axes = maker.add_axes(maker.below(5), maker.one_in(4) ? 7000 : 1000);
    maker.add_result(floats ? F32 : maker.pick(std::array{I64, U64}), maker.some_of(axes, 2));
    for (int source = 0; source < (product ? 2 : 1); ++source) {
      maker.add_source(floats ? maker.any_format() : maker.pick(kIntegerFormats), maker.some_of(axes, 6));
    }
    return 0;
  });
}

RC_GTEST_PROP(TileMath, MacMatchesTheReference, ()) {
  check_cases(TileKind::Mac, 3, [](Maker& maker) {
    const auto batch = maker.add_axes(maker.one_in(4) ? 1 : 0, 3);
    const auto rows = maker.add_axes(maker.below(3), maker.one_in(2) ? 4 : 17);
    const auto columns = maker.add_axes(maker.below(3), 35);
    const auto depth = maker.add_axes(maker.below(4), 35);
    maker.op.accumulate = maker.one_in(2);
    maker.add_result(F32, joined({batch, rows, columns}));
    maker.add_source(maker.pick(kFloatFormats), joined({batch, rows, depth}));
    if (maker.one_in(20)) {
      maker.add_immediate(maker.pick(kFloatFormats));
    } else {
      maker.add_source(maker.pick(kFloatFormats),
                       maker.one_in(2) ? joined({batch, depth, columns}) : joined({batch, columns, depth}));
    }
    return 0;
  });
}

TEST(TileMath, MacIsRightAcrossTheEdgesOfItsBlocks) {
  const std::vector<Axes> sizes = {{250, 17, 9}, {7, 17, 530}, {49, 33, 20}, {2, 1030, 9},
                                   {1, 9, 4110}, {40, 3, 40},  {5, 161, 3},  {23, 100, 270}};
  uint64_t seed = 0;
  for (const Axes& rows_columns_depth : sizes) {
    for (const auto& second_axes : {std::vector{1, 2}, std::vector{2, 1}}) {
      Maker maker(++seed, TileKind::Mac);
      maker.plain_layouts = true;
      maker.op.rank = 3;
      maker.op.extents = rows_columns_depth;
      maker.op.accumulate = maker.one_in(2);
      maker.add_result(F32, {0, 1});
      maker.add_source(maker.pick(kVectorFormats), {0, 2});
      maker.add_source(maker.pick(kVectorFormats), second_axes);
      EXPECT_EQ(difference_from_reference(maker.tile), "");
    }
  }
}

// The axes are output height and width, output channels, filter height and width, and input channels.
TEST(TileMath, MacIsRightWhereWindowsOverlap) {
  uint64_t seed = 0;
  for (const Axes& extents : {Axes{5, 7, 70, 3, 3, 32}, Axes{4, 6, 9, 3, 3, 100}, Axes{18, 15, 5, 2, 3, 32}}) {
    for (const Format format : {Dlf16, F32, F8}) {
      Maker maker(++seed, TileKind::Mac);
      maker.plain_layouts = true;
      TileOp& op = maker.op;
      op.rank = 6;
      op.extents = extents;
      maker.add_result(F32, {0, 1, 2});
      op.extents[0] += extents[3] - 1;
      op.extents[1] += extents[4] - 1;
      maker.add_source(format, {0, 1, 5});
      op.extents = extents;
      op.sources[0].strides[3] = op.sources[0].strides[0];
      op.sources[0].strides[4] = op.sources[0].strides[1];
      maker.add_source(format, {3, 4, 5, 2});
      EXPECT_EQ(difference_from_reference(maker.tile), "");
    }
  }
}

RC_GTEST_PROP(TileMath, LoadFillsOutsideItsWindow, ()) {
  check_cases(TileKind::Load, 3, [](Maker& maker) {
    TileOp& op = maker.op;
    maker.wild = maker.one_in(2);
    const auto axes = maker.add_axes(maker.below(5), 1000);
    for (const int axis : axes) {
      op.window_begin[axis] = maker.one_in(2) ? 0 : maker.below(op.extents[axis] / 2 + 1);
      op.window_end[axis] = op.extents[axis] - (maker.one_in(2) ? 0 : maker.below(op.extents[axis] / 2 + 1));
    }
    const Format format = maker.any_format();
    maker.add_result(format, axes);
    maker.add_source(format, maker.some_of(axes, 8));
    maker.add_immediate(format);
    return 0;
  });
}

RC_GTEST_PROP(TileMath, StoreCopiesEveryBit, ()) {
  check_cases(TileKind::Store, 1, [](Maker& maker) {
    maker.wild = true;
    const auto axes = maker.add_axes(maker.below(kMaxAxes + 1), 2000);
    const Format format = maker.any_format();
    maker.add_result(format, axes);
    maker.add_source(format, maker.some_of(axes, 8));
    return 0;
  });
}

TEST(TileMath, SumsDoNotDependOnAlignment) {
  for (const TileKind kind : {TileKind::Mac, TileKind::Reduce}) {
    Maker maker(1, kind);
    maker.plain_layouts = true;
    maker.op.arithmetic = Arithmetic::Add;
    maker.op.rank = 3;
    maker.op.extents = {3, 19, 77};
    maker.add_result(F32, {0, 1});
    maker.add_source(F32, {0, 2});
    maker.add_source(F32, {1, 2});
    std::vector<std::byte>& second = maker.tile.memories[2];
    for (size_t at = 0; at < second.size(); at += 4) write_float(F32, &second[at], std::sin(at));
    on_every_simd_target([&] {
      TileCase shifted = maker.tile;
      for (int shift = 0; shift < 64; ++shift) {
        shifted.memories[2].insert(shifted.memories[2].begin(), std::byte{0});
        ++shifted.op.sources[1].address;
        ASSERT_TRUE(shifted.run() == maker.tile.run());
      }
    });
  }
}

}  // namespace
}  // namespace tilecast
