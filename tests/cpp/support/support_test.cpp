#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <bit>
#include <cmath>
#include <thread>

#include "support/format.h"
#include "support/shape.h"
#include "support/thread_pool.h"

namespace tilecast {
namespace {

double rounded(Format format, double value) {
  std::byte element[8];
  write_float(format, element, value);
  return read_float(format, element);
}

TEST(Format, GivesKnownValues) {
  EXPECT_EQ(rounded(Format::Dlf16, 8.9922), 9);
  EXPECT_EQ(rounded(Format::Dlf16, -6.0039), -6);
  EXPECT_EQ(rounded(Format::Dlf16, -3.4e38), -0x1.ff8p31);
  EXPECT_EQ(rounded(Format::Dlf16, 0x1p-31), 0);
  EXPECT_EQ(rounded(Format::F16, 65520), INFINITY);
  EXPECT_EQ(rounded(Format::F16, 0x1.8p-24), 0x1p-23);
  EXPECT_EQ(rounded(Format::I8, -300.5), -128);
  EXPECT_EQ(rounded(Format::I32, NAN), 0);
}

TEST(Format, Bf16IsTheRoundedUpperHalfOfF32) {
  for (uint32_t bits = 0; bits < 0x7f800000; bits += 0x4000) {
    const uint32_t nearest = (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
    ASSERT_EQ(rounded(Format::Bf16, std::bit_cast<float>(bits)), std::bit_cast<float>(nearest));
  }
}

int64_t offset_of(const View& view, int64_t element) {
  int64_t offset = view.offset;
  for (size_t axis = view.shape.size(); axis-- > 0; element /= view.shape[axis])
    offset += element % view.shape[axis] * view.strides[axis];
  return offset;
}

TEST(View, ReshapingKeepsTheOrderOfElements) {
  EXPECT_TRUE(rc::check([] {
    const auto shapes = rc::gen::element(Shape{2, 3, 4}, Shape{4, 1, 6}, Shape{12, 2, 1}, Shape{2, 2, 6});
    const View view =
        View::dense(*shapes).transposed(*rc::gen::element(Shape{0, 1, 2}, Shape{1, 0, 2}, Shape{2, 0, 1}));
    const std::optional<View> reshaped = view.reshaped(*shapes);
    RC_PRE(reshaped.has_value());
    for (int64_t element = 0; element < 24; ++element)
      RC_ASSERT(offset_of(*reshaped, element) == offset_of(view, element));
  }));
}

TEST(ThreadPool, RunsEachIndexOnceAndRethrowsTheLowest) {
  ThreadPool pool(3);
  std::vector<int> runs(50);
  for (int loop = 0; loop < 500; ++loop) pool.for_each(50, [&](int64_t index) { ++runs[index]; });
  EXPECT_EQ(runs, std::vector<int>(50, 500));
  const auto body = [](int64_t index) { index == 0 ? throw std::range_error("") : throw std::logic_error(""); };
  EXPECT_THROW(pool.for_each(50, body), std::range_error);
}

TEST(ThreadPool, RunsSharedWorkOnceAndRethrowsFromEitherHalf) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    std::vector<int> runs(6);
    const auto in_halves = [&](int64_t index) {
      const auto count = [&](int64_t half) {
        std::this_thread::yield();
        ++runs[2 * index + half];
      };
      for (int turn = 0; turn < 10; ++turn) pool.share([&] { count(0); }, [&] { count(1); });
    };
    for (int loop = 0; loop < 100; ++loop) pool.for_each(3, in_halves);
    EXPECT_EQ(runs, std::vector<int>(6, 1000));
    const auto fail = [] { throw std::range_error(""); };
    EXPECT_THROW(pool.for_each(2, [&](int64_t) { pool.share(fail, [] {}); }), std::range_error);
    EXPECT_THROW(pool.for_each(2, [&](int64_t) { pool.share([] {}, fail); }), std::range_error);
  }
}

}  // namespace
}  // namespace tilecast
