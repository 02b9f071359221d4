// Small cases worked out from each op's definition, and the operands that could lead an op outside its arrays.
#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <string>

#include "host_ops/interpolation.h"
#include "host_ops/table.h"
#include "support/arithmetic.h"
#include "support/error.h"

namespace tilecast::host {
namespace {

using enum Arithmetic;
using testing::DoubleEq;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsNan;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();

Array integers(const Shape& shape, const std::vector<int64_t>& values, Format format = Format::I64) {
  return {format, shape, values};
}

Array floats(const Shape& shape, const std::vector<double>& values) {
  Array array{Format::F32, shape};
  for (const double value : values) array.words.push_back(std::bit_cast<int64_t>(value));
  return array;
}

std::vector<double> reals(const Array& array) {
  std::vector<double> values;
  for (int64_t at = 0; at < array.size(); ++at) values.push_back(array.real(at));
  return values;
}

template <typename... Numbers>
std::vector<Array> call(std::string_view op, const std::vector<Array>& inputs, Numbers... numbers) {
  const std::vector<double> attributes{static_cast<double>(numbers)...};
  return run(op, {inputs, attributes});
}

template <typename... Numbers>
std::string error_of(std::string_view op, const std::vector<Array>& inputs, Numbers... numbers) {
  try {
    call(op, inputs, numbers...);
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(HostOps, TopKKeepsTiesInOrderAndPutsNanHighest) {
  const Array x = floats({2, 4}, {1, 3, 3, 2, kInfinity, kNan, 0, -1});
  const std::vector<Array> largest = call("top_k", {x}, 2, true);
  EXPECT_THAT(reals(largest[0]), ElementsAre(3, 3, IsNan(), kInfinity));
  EXPECT_THAT(largest[1].words, ElementsAre(1, 2, 1, 0));
  EXPECT_THAT(call("top_k", {x}, 3, false)[1].words, ElementsAre(0, 3, 1, 3, 2, 0));
  EXPECT_THAT(call("top_k", {integers({2}, {1, -1}, Format::U64)}, 1, true)[1].words, ElementsAre(1));
  EXPECT_THAT(error_of("top_k", {x}, 5, true), HasSubstr("from 0 to 4"));
}

TEST(HostOps, NonZeroPadsWithZeros) {
  const std::vector<Array> found = call("non_zero", {floats({2, 2}, {-0.0, 5, kNan, 0})});
  EXPECT_THAT(found[0].words, ElementsAre(0, 1, 0, 0, 1, 0, 0, 0));
  EXPECT_THAT(found[1].words, ElementsAre(2));
}

TEST(HostOps, UniqueRows) {
  const Array x = integers({3, 2}, {2, 1, 1, 9, 2, 1});
  const std::vector<Array> sorted = call("unique", {x}, true);
  EXPECT_THAT(sorted[0].words, ElementsAre(1, 9, 2, 1, 0, 0));
  EXPECT_THAT(sorted[1].words, ElementsAre(1, 0, 0));
  EXPECT_THAT(sorted[2].words, ElementsAre(1, 0, 1));
  EXPECT_THAT(sorted[3].words, ElementsAre(1, 2, 0));
  EXPECT_THAT(sorted[4].words, ElementsAre(2));
  EXPECT_THAT(call("unique", {x}, false)[0].words, ElementsAre(2, 1, 1, 9, 0, 0));
}

TEST(HostOps, ScatterElementsWritesInOrder) {
  const Array x = floats({2, 3}, {1, 2, 3, 4, 5, 6});
  const Array updates = floats({1, 2}, {10, 20});
  const Array twice = integers({1, 2}, {2, -1});
  EXPECT_THAT(reals(call("scatter_elements", {x, twice, updates}, Convert, 1)[0]), ElementsAre(1, 2, 20, 4, 5, 6));
  EXPECT_THAT(reals(call("scatter_elements", {x, twice, updates}, Add, 1)[0]), ElementsAre(1, 2, 33, 4, 5, 6));
  for (const int64_t index : {int64_t{3}, int64_t{-4}, kLowest}) {
    EXPECT_THAT(error_of("scatter_elements", {x, integers({1, 2}, {0, index}), updates}, Add, 1),
                HasSubstr("out of range"));
  }
  EXPECT_THAT(error_of("scatter_elements", {floats({2, 1}, {1, 2}), twice, updates}, Add, 0), HasSubstr("do not fit"));
}

TEST(HostOps, ScatterSlicesStopsAtItsCount) {
  const auto scattered = [](int64_t count) {
    const Array x = integers({2, 2}, {1, 2, 3, 4});
    return call("scatter_slices", {x, integers({2, 1}, {-1, 0}), x, integers({}, {count})}, Mul)[0].words;
  };
  EXPECT_THAT(scattered(-1), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(scattered(1), ElementsAre(1, 2, 3, 8));
  EXPECT_THAT(scattered(99), ElementsAre(3, 8, 3, 8));
}

TEST(HostOps, SuppressionNeedsAnOverlapAboveTheThreshold) {
  // The first two overlap by a half, and the second has its corners swapped.
  const Array boxes = floats({1, 3, 4}, {0, 0, 1, 2, 1, 1, 0, 0, 5, 5, 6, 6});
  const Array scores = floats({1, 2, 3}, {0.8, 0.9, 0.1, kNan, 0, 0.5});
  const auto kept = [&](double overlap, int most) {
    std::vector<Array> found =
        call("non_max_suppression", {boxes, scores, floats({}, {overlap}), floats({}, {0.1})}, most, false);
    found[0].words.resize(3 * found[1].words[0]);
    return found[0].words;
  };
  EXPECT_THAT(kept(0.5, 3), ElementsAre(0, 0, 1, 0, 0, 0, 0, 1, 2));
  EXPECT_THAT(kept(0.4, 3), ElementsAre(0, 0, 1, 0, 1, 2));
  EXPECT_THAT(kept(0.5, 1), ElementsAre(0, 0, 1, 0, 1, 2));
  EXPECT_THAT(kept(0.5, 0), IsEmpty());
}

// Pixel (y, x) is 3 y + x, so a bilinear sample is too.
Array ramp() { return floats({1, 1, 3, 3}, {0, 1, 2, 3, 4, 5, 6, 7, 8}); }

TEST(HostOps, RoiAlignAveragesItsSamples) {
  const auto pooled = [](const std::vector<double>& corners, int samples, int64_t image = 0) {
    return reals(
        call("roi_align", {ramp(), floats({1, 4}, corners), integers({1}, {image})}, 1, 2, samples, 1, true, false)[0]);
  };
  EXPECT_THAT(pooled({0.5, 0.5, 2.5, 2.5}, 2), ElementsAre(3.5, 4.5));
  EXPECT_THAT(pooled({0.5, 0.5, 2.5, 2.5}, 0), ElementsAre(3.5, 4.5));
  EXPECT_THAT(pooled({2, 2, 0, 0}, 0), ElementsAre(0, 0));
  EXPECT_THAT(pooled({-kInfinity, kNan, 1e300, 1}, 2), ElementsAre(0, 0));
  EXPECT_THAT([&] { pooled({0, 0, 1e9, 1}, 0); }, testing::ThrowsMessage<Error>(HasSubstr("too large")));
  EXPECT_THAT([&] { pooled({0, 0, 1, 1}, 1, 1); }, testing::ThrowsMessage<Error>(HasSubstr("out of range")));
}

// Of 4096 x 4096 samples, only those at -1, 0, ..., 3 on both axes lie near the image. They read pixels 0, 0, 1, 2, 2.
TEST(HostOps, RoiAlignSpendsNothingOnSamplesOutsideTheImage) {
  const Array region = floats({1, 4}, {-2048, -2048, 2048, 2048});
  EXPECT_THAT(reals(call("roi_align", {ramp(), region, integers({1}, {0})}, 1, 1, 0, 1, true, false)[0]),
              ElementsAre(25.0 * 4 / 4096 / 4096));
}

TEST(HostOps, GridSampleStaysInsideTheImage) {
  using enum GridInterpolation;
  using enum GridPadding;
  const Array grid = floats({1, 1, 4, 2}, {0.5, 0, 2, 0, kInfinity, -1e300, kNan, kNan});
  const auto sampled = [&](GridInterpolation how, GridPadding padding) {
    return reals(call("grid_sample", {ramp(), grid}, how, padding, true)[0]);
  };
  EXPECT_THAT(sampled(Linear, Zeros), ElementsAre(4.5, 0, 0, 0));
  EXPECT_THAT(sampled(Nearest, Border), ElementsAre(5, 5, 2, 0));
  // Between pixels 4 and 5, the taps 3, 4, 5, 4 have the weights -3/32, 19/32, 19/32, -3/32.
  EXPECT_THAT(sampled(Cubic, Reflection), ElementsAre(150.0 / 32, 4, 0, 0));
}

TEST(HostOps, Determinants) {
  EXPECT_THAT(reals(call("determinant", {floats({3, 2, 2}, {0, 2, 3, 1, 1, 2, 2, 4, 1, 2, 3, 4})})[0]),
              ElementsAre(-6, 0, DoubleEq(-2)));
  EXPECT_THAT(reals(call("determinant", {floats({0, 0}, {})})[0]), ElementsAre(1));
}

TEST(HostOps, AConstantKeepsEveryBit) {
  const Array constant = integers({1, 3}, {kLowest, -1, (int64_t{1} << 62) + 1});
  std::vector<double> attributes = as_attributes(constant);
  const Array result = run("constant", {{}, attributes})[0];
  EXPECT_EQ(result.shape, constant.shape);
  EXPECT_EQ(result.words, constant.words);
  attributes.pop_back();
  EXPECT_THROW(run("constant", {{}, attributes}), Error);
}

TEST(HostOps, ElementwiseRoundsToItsResult) {
  const Array x = floats({2}, {2049, -1.5});
  EXPECT_THAT(reals(call("elementwise", {x}, Convert, Format::F16)[0]), ElementsAre(2048, -1.5));
  EXPECT_THAT(call("elementwise", {x}, Convert, Format::I8)[0].words, ElementsAre(127, -1));
  EXPECT_THAT(call("elementwise", {x, floats({2}, {0, 0})}, Less, Format::Bool)[0].words, ElementsAre(0, 1));
  const Array bytes = integers({2}, {200, 0}, Format::U8);
  EXPECT_THAT(call("elementwise", {bytes, bytes}, Add, Format::U8)[0].words, ElementsAre(144, 0));
  EXPECT_THAT(reals(call("elementwise", {bytes, x, floats({2}, {7, 8})}, Select, Format::F32)[0]),
              ElementsAre(2049, 8));
  EXPECT_THAT(error_of("elementwise", {bytes}, Exp, Format::U8), HasSubstr("does not work on u8"));
}

TEST(HostOps, GatherConcatAndReduceAlongAnInnerAxis) {
  const Array x = integers({2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_THAT(call("gather", {x, integers({2}, {-1, 0})}, 1)[0].words, ElementsAre(3, 1, 6, 4));
  EXPECT_THAT(error_of("gather", {x, integers({}, {3})}, 1), HasSubstr("out of range"));
  EXPECT_THAT(call("concat", {integers({2, 1}, {8, 9}), integers({2, 0}, {}), x}, 1)[0].words,
              ElementsAre(8, 1, 2, 3, 9, 4, 5, 6));
  EXPECT_THAT(error_of("concat", {x, integers({}, {1})}, 1), HasSubstr("must agree"));
  EXPECT_THAT(call("reduce", {x}, Add, 1)[0].words, ElementsAre(6, 15));
  EXPECT_THAT(call("reduce", {x}, Mul, 0)[0].words, ElementsAre(4, 10, 18));
}

TEST(HostOps, EmptyOperands) {
  const Array none = floats({2, 0}, {});
  const Array no_indices = integers({2, 0}, {});
  EXPECT_THAT(call("top_k", {none}, 0, true)[0].words, IsEmpty());
  EXPECT_THAT(call("non_zero", {none})[1].words, ElementsAre(0));
  EXPECT_THAT(call("unique", {none}, true)[3].words, ElementsAre(2, 0));
  EXPECT_THAT(call("scatter_elements", {none, no_indices, none}, Add, 0)[0].words, IsEmpty());
  EXPECT_THAT(call("gather", {none, no_indices}, 1)[0].words, IsEmpty());
  EXPECT_THAT(reals(call("reduce", {none}, Max, 1)[0]), ElementsAre(-kInfinity, -kInfinity));
}

TEST(HostOps, BadCallsAreRefusedBeforeAnyElementIsRead) {
  const Array x = floats({2}, {});
  EXPECT_THAT(error_of("sort", {x}), HasSubstr("no host op 'sort'"));
  EXPECT_THAT(error_of("top_k", {}, 1, true), HasSubstr("takes 1 inputs"));
  EXPECT_THAT(error_of("top_k", {x}, kNan, true), HasSubstr("whole number"));
  EXPECT_THAT(error_of("reduce", {x}), HasSubstr("missing"));
  EXPECT_THAT(error_of("reduce", {x}, 200), HasSubstr("whole number"));
  EXPECT_THAT(error_of("non_zero", {floats({int64_t{1} << 40, int64_t{1} << 40}, {})}), HasSubstr("limit"));
  EXPECT_THAT(error_of("non_zero", {floats({2, kMaxElements / 2}, {})}), HasSubstr("limit"));
}

}  // namespace
}  // namespace tilecast::host
