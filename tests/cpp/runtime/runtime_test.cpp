#include "runtime/runtime.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <thread>

#include "error_text.h"
#include "small_executable.h"

namespace tilecast {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int64_t kOutput = SmallExecutable::kOutput;

Runtime runtime_of(const SmallExecutable& small, const RuntimeOptions& options = {}) {
  return Runtime(std::make_shared<const Executable>(small.executable), options);
}

template <typename Out, typename In>
std::vector<Out> call(Runtime& runtime, const std::vector<In>& input, size_t count, int32_t entry = 0,
                      const std::function<void()>& poll = {}) {
  std::vector<Out> output(count);
  runtime.run(entry, std::array{std::as_bytes(std::span(input))}, std::array{std::as_writable_bytes(std::span(output))},
              poll);
  return output;
}

int64_t exchange(Runtime& runtime, int64_t value) { return call<int64_t>(runtime, std::vector{value}, 1)[0]; }

SmallExecutable conversion(const View& from, Format from_format, Format to_format) {
  SmallExecutable small;
  small.entry().inputs = {{"x", from_format, from.shape, 0}};
  small.entry().outputs = {{"y", to_format, from.shape, kOutput}};
  small.add(CommandKind::Host,
            HostOp{"convert", {{0, from_format, from}}, {{kOutput, to_format, View::dense(from.shape)}}});
  return small;
}

TEST(Runtime, StateStartsAtZeroAndLastsUntilItIsReset) {
  Runtime runtime = runtime_of(delay());
  EXPECT_EQ(exchange(runtime, 5), 0);
  EXPECT_EQ(exchange(runtime, 6), 5);
  runtime.reset_state();
  EXPECT_EQ(exchange(runtime, 7), 0);
}

TEST(Runtime, WorksAgainAfterATrap) {
  Runtime runtime = runtime_of(delay(), {.shuffle_seed = 1});
  exchange(runtime, 5);
  EXPECT_THAT(error_text(ErrorKind::Run, [&] { exchange(runtime, -1); }), HasSubstr("index -1 is out of range"));
  EXPECT_EQ(exchange(runtime, 6), 5);
}

TEST(Runtime, CallsFromSeveralThreadsTakeTurns) {
  constexpr int kThreads = 4;
  constexpr int kCalls = 2000;
  Runtime runtime = runtime_of(delay());
  std::vector<int64_t> returned(kCalls);
  std::vector<std::jthread> threads;
  for (int first = 0; first < kThreads; ++first) {
    threads.emplace_back([&, first] {
      for (int i = first; i < kCalls; i += kThreads) returned[i] = exchange(runtime, i + 1);
    });
  }
  threads.clear();
  // Each value comes back exactly once.
  returned.push_back(exchange(runtime, 0));
  std::ranges::sort(returned);
  for (int i = 0; i <= kCalls; ++i) ASSERT_EQ(returned[i], i);
}

TEST(Runtime, RefusesACallFromInsideItsOwnPoll) {
  SmallExecutable small = delay();
  small.block().next = 0;
  Runtime runtime = runtime_of(small);
  const auto nested = [&] { call<int64_t>(runtime, std::vector<int64_t>{1}, 1, 0, [&] { runtime.reset_state(); }); };
  EXPECT_THAT(error_text(ErrorKind::Input, nested), HasSubstr("from inside one of its own calls"));
}

TEST(Runtime, RefusesWhatItCannotRun) {
  SmallExecutable small = delay();
  EXPECT_THAT(error_text(ErrorKind::Input, [&] { runtime_of(small, {.threads = -1}); }), HasSubstr("threads is -1"));
  small.add(CommandKind::Host, HostOp{"juggle"});
  EXPECT_THAT(error_text(ErrorKind::File, [&] { runtime_of(small); }), HasSubstr("host op 'juggle'"));
  small.from_host(0, {Space::Dram, 0, SmallExecutable::kWeights}, 1);
  EXPECT_THAT(error_text(ErrorKind::File, [&] { runtime_of(small); }), HasSubstr("writable dram"));
  small.executable.timing_only = "it has no weights";
  EXPECT_THAT(error_text(ErrorKind::Input, [&] { runtime_of(small); }), HasSubstr("it has no weights"));
}

TEST(Runtime, RefusesArgumentsThatDoNotMatchThePorts) {
  Runtime runtime = runtime_of(delay());
  const std::vector<int64_t> one{1};
  EXPECT_THAT(error_text(ErrorKind::Input, [&] { call<int64_t>(runtime, one, 1, 1); }), HasSubstr("no entry 1"));
  EXPECT_THAT(error_text(ErrorKind::Input, [&] { call<int64_t>(runtime, one, 2); }), HasSubstr("output 'y'"));
  EXPECT_THAT(error_text(ErrorKind::Input, [&] { call<int64_t>(runtime, std::vector{1}, 1); }),
              HasSubstr("input 'x' is i64[1], which takes 8 bytes, but 4 were given"));
  EXPECT_THAT(error_text(ErrorKind::Input, [&] { runtime.run(0, {}, {}); }), HasSubstr("1 inputs, but 0"));
}

TEST(Runtime, TheHostConvertsLayoutAndFormat) {
  Runtime runtime = runtime_of(conversion({{3, 2}, {-1, 3}, 2}, Format::F32, Format::Bf16));
  EXPECT_THAT(call<uint16_t>(runtime, std::vector<float>{1, 2, 3, -1, -2, 0}, 6),
              ElementsAre(0x4040, 0, 0x4000, 0xC000, 0x3F80, 0xBF80));
}

TEST(Runtime, TheHostConvertsMoreAxesThanATileHas) {
  constexpr int kAxes = 10;
  View reversed = View::dense(Shape(kAxes, 2));
  std::ranges::reverse(reversed.strides);
  Runtime runtime = runtime_of(conversion(reversed, Format::I64, Format::I32));
  std::vector<int64_t> input(1 << kAxes);
  std::iota(input.begin(), input.end(), 0);
  const std::vector<int32_t> output = call<int32_t>(runtime, input, input.size());
  for (int index = 0; index < 1 << kAxes; ++index) {
    int mirrored = 0;
    for (int bit = 0; bit < kAxes; ++bit) mirrored |= (index >> bit & 1) << (kAxes - 1 - bit);
    ASSERT_EQ(output[index], mirrored);
  }
}

TEST(Runtime, AnEmptyTensorIsNotTouched) {
  Runtime runtime = runtime_of(conversion({{0, 3}, {3, 1}, 1 << 30}, Format::F32, Format::F16));
  EXPECT_NO_THROW(call<uint16_t>(runtime, std::vector<float>{}, 0));
}

}  // namespace
}  // namespace tilecast
