#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <numeric>
#include <thread>

#include "c_api/tilecast.h"
#include "profiler/profile.h"
#include "small_executable.h"

namespace tilecast {
namespace {

using testing::HasSubstr;

#define EXPECT_FAILS(call, status, text)                 \
  do {                                                   \
    EXPECT_EQ(call, status);                             \
    EXPECT_THAT(tilecast_last_error(), HasSubstr(text)); \
  } while (false)

// The model returns the input of the call before.
class CApi : public testing::Test {
 protected:
  void SetUp() override { open(delay()); }

  void TearDown() override {
    close();
    std::filesystem::remove(path);
  }

  void open(const SmallExecutable& small) {
    close();
    save_executable(small.executable, path);
    ASSERT_EQ(tilecast_load(path.c_str(), &executable), TILECAST_OK) << tilecast_last_error();
    ASSERT_EQ(tilecast_runtime_create(executable, 0, &runtime), TILECAST_OK) << tilecast_last_error();
  }

  void close() {
    tilecast_executable_free(std::exchange(executable, nullptr));
    tilecast_runtime_free(std::exchange(runtime, nullptr));
    tilecast_profile_free(std::exchange(profile, nullptr));
  }

  tilecast_status run(int64_t x, int64_t& y) {
    const tilecast_input input{&x, sizeof x};
    const tilecast_output output{&y, sizeof y};
    return tilecast_run(runtime, &input, 1, &output, 1);
  }

  // Its input is gone by the time that the call runs.
  tilecast_call* submit(int64_t x, int64_t& y) {
    const tilecast_input input{&x, sizeof x};
    const tilecast_output output{&y, sizeof y};
    tilecast_call* call = nullptr;
    EXPECT_EQ(tilecast_submit(runtime, &input, 1, &output, 1, &call), TILECAST_OK);
    return call;
  }

  double figure(const char* key) {
    double value = -1;
    EXPECT_EQ(tilecast_profile_figure(profile, key, &value), TILECAST_OK) << tilecast_last_error();
    return value;
  }

  const std::string path = testing::TempDir() + "c_api_" + std::to_string(getpid()) + ".tcast";
  tilecast_executable* executable = nullptr;
  tilecast_runtime* runtime = nullptr;
  tilecast_profile* profile = nullptr;
};

TEST_F(CApi, DescribesThePorts) {
  SmallExecutable small = delay();
  small.entry().outputs.push_back({"z", Format::Bf16, {2, 3}, 128});
  open(small);
  EXPECT_EQ(tilecast_input_count(executable), 1);
  EXPECT_EQ(tilecast_output_count(executable), 2);
  const tilecast_port* port = nullptr;
  ASSERT_EQ(tilecast_output_port(executable, 1, &port), TILECAST_OK);
  EXPECT_STREQ(port->name, "z");
  EXPECT_EQ(port->dtype, TILECAST_BFLOAT16);
  EXPECT_THAT(std::vector(port->shape, port->shape + port->rank), testing::ElementsAre(2, 3));
  EXPECT_EQ(port->size_bytes, 12);
  EXPECT_FAILS(tilecast_input_port(executable, 1, &port), TILECAST_INPUT_ERROR, "there is no input 1");
  EXPECT_EQ(port, nullptr);
}

TEST_F(CApi, CallsRunInOrderAndOutliveTheirRuntime) {
  std::vector<int64_t> results(200, -1);
  std::vector<tilecast_call*> calls;
  for (int64_t at = 0; at < 200; ++at) {
    if (at == 100) {
      EXPECT_EQ(run(at + 1, results[at]), TILECAST_OK);
    } else {
      calls.push_back(submit(at + 1, results[at]));
    }
  }
  close();
  for (auto call = calls.rbegin(); call != calls.rend(); ++call) EXPECT_EQ(tilecast_wait(*call), TILECAST_OK);
  for (int64_t at = 0; at < 200; ++at) EXPECT_EQ(results[at], at);
}

TEST_F(CApi, ThreadsTakeTurns) {
  std::vector<int64_t> results(41);
  const auto call_from = [&](int64_t first) {
    for (int64_t at = first; at < 40; at += 4) EXPECT_EQ(run(at + 1, results[at]), TILECAST_OK);
  };
  {
    const std::jthread threads[] = {std::jthread(call_from, 0), std::jthread(call_from, 1), std::jthread(call_from, 2),
                                    std::jthread(call_from, 3)};
  }
  EXPECT_EQ(run(0, results[40]), TILECAST_OK);
  std::vector<int64_t> each_once(41);
  std::iota(each_once.begin(), each_once.end(), 0);
  EXPECT_THAT(results, testing::UnorderedElementsAreArray(each_once));
}

TEST_F(CApi, ATrapIsReportedByItsOwnWaitOnTheWaitingThread) {
  int64_t results[3] = {};
  tilecast_call* calls[] = {submit(7, results[0]), submit(100'000, results[1]), submit(8, results[2])};
  EXPECT_FAILS(tilecast_wait(calls[1]), TILECAST_RUN_ERROR, "lookup");
  std::jthread([] { EXPECT_STREQ(tilecast_last_error(), ""); }).join();
  EXPECT_EQ(tilecast_wait(calls[0]), TILECAST_OK);
  EXPECT_EQ(tilecast_wait(calls[2]), TILECAST_OK);
  EXPECT_EQ(results[2], 7);
}

TEST_F(CApi, AnOutputWhoseSizeDependsOnDataGivesItsRealShape) {
  // The output is the input itself, and its first element counts the columns.
  SmallExecutable small;
  small.entry().inputs = {{"x", Format::I64, {2, 3}, 0}};
  small.entry().outputs = {{"y", Format::I64, {2, 3}, 0, Port::Count{1, 0}}};
  small.from_host(0, {Space::Slot}, 1);
  open(small);
  const int64_t x[] = {2, 11, 12, 20, 21, 22};
  int64_t y[6] = {};
  int64_t shape[2] = {};
  const tilecast_input input{x, sizeof x};
  const tilecast_output output{y, sizeof y, shape};
  ASSERT_EQ(tilecast_run(runtime, &input, 1, &output, 1), TILECAST_OK);
  EXPECT_THAT(shape, testing::ElementsAre(2, 2));
  EXPECT_THAT(y, testing::ElementsAre(2, 11, 20, 21, 0, 0));
}

TEST_F(CApi, ProfilesOfRealAndOfPlannedCallsAgree) {
  const Summary expected = Profile(std::make_shared<const Executable>(delay().executable), 3, 2).summary();
  int64_t y = 0;
  EXPECT_EQ(run(1, y), TILECAST_OK);
  ASSERT_EQ(tilecast_profile_begin(runtime), TILECAST_OK);
  tilecast_call* calls[] = {submit(1, y), submit(2, y), submit(3, y)};
  EXPECT_FAILS(tilecast_profile_end(runtime, 0, &profile), TILECAST_INPUT_ERROR, "in_flight");
  ASSERT_EQ(tilecast_profile_end(runtime, 2, &profile), TILECAST_OK);
  for (tilecast_call* call : calls) EXPECT_EQ(tilecast_wait(call), TILECAST_OK);
  EXPECT_EQ(figure("calls"), 3);
  EXPECT_EQ(figure("latency_us"), expected.latency_us);

  tilecast_profile_free(profile);
  ASSERT_EQ(tilecast_profile_create(executable, 3, 2, &profile), TILECAST_OK);
  EXPECT_EQ(figure("calls_per_s"), expected.calls_per_s);
  double value = 0;
  EXPECT_FAILS(tilecast_profile_figure(profile, "layers", &value), TILECAST_INPUT_ERROR, "latency_us");
  EXPECT_FAILS(tilecast_profile_save_trace(profile, (path + "/trace.pb").c_str()), TILECAST_FILE_ERROR, "trace.pb");
}

TEST_F(CApi, AProfileNeedsABeginningAndACall) {
  EXPECT_FAILS(tilecast_profile_end(runtime, 1, &profile), TILECAST_INPUT_ERROR, "tilecast_profile_begin");
  EXPECT_EQ(tilecast_profile_begin(runtime), TILECAST_OK);
  EXPECT_FAILS(tilecast_profile_begin(runtime), TILECAST_INPUT_ERROR, "already");
  EXPECT_FAILS(tilecast_profile_end(runtime, 1, &profile), TILECAST_INPUT_ERROR, "no call");
}

TEST_F(CApi, ResetComesAfterTheSubmittedCalls) {
  int64_t y = -1;
  tilecast_call* call = submit(5, y);
  EXPECT_EQ(tilecast_runtime_reset(runtime), TILECAST_OK);
  EXPECT_EQ(run(6, y), TILECAST_OK);
  EXPECT_EQ(tilecast_wait(call), TILECAST_OK);
  EXPECT_EQ(y, 0);
}

// Buckets of "step" that differ in their input's shape and their output's name, and an entry "other".
SmallExecutable with_buckets() {
  SmallExecutable small = delay();
  const Entry plain = small.entry();
  small.executable.entries.clear();
  for (const auto& [name, shape] : std::vector<std::pair<std::string, Shape>>{
           {"step[x=8]", {8}}, {"step[x=1x4]", {1, 4}}, {"step[x=2x2]", {2, 2}}, {"other", {8}}}) {
    Entry& entry = small.executable.entries.emplace_back(plain);
    entry.name = name;
    entry.inputs[0].format = Format::U8;
    entry.inputs[0].shape = shape;
  }
  return small;
}

TEST_F(CApi, FindsEntriesAndBuckets) {
  open(with_buckets());
  const tilecast_entry* entry = nullptr;
  EXPECT_EQ(tilecast_entry_count(executable), 4);
  ASSERT_EQ(tilecast_entry_at(executable, 3, &entry), TILECAST_OK);
  EXPECT_STREQ(entry->name, "other");
  const int64_t sizes[] = {2, 2};
  const tilecast_shape square{2, sizes};
  ASSERT_EQ(tilecast_entry_find(executable, nullptr, &square, 1, &entry), TILECAST_OK);
  EXPECT_STREQ(entry->name, "step[x=2x2]");
  EXPECT_EQ(entry->inputs[0]->size_bytes, 4);
  EXPECT_FAILS(tilecast_entry_find(executable, "other", &square, 1, &entry), TILECAST_INPUT_ERROR, "other takes");
  EXPECT_FAILS(tilecast_entry_find(executable, "stop", nullptr, 0, &entry), TILECAST_INPUT_ERROR, "'step', 'other'");
  EXPECT_FAILS(tilecast_entry_at(executable, 4, &entry), TILECAST_INPUT_ERROR, "no entry 4");
  EXPECT_EQ(tilecast_profile_create_entry(executable, "other", 1, 1, &profile), TILECAST_OK);
}

TEST_F(CApi, TheInputsSizesChooseABucket) {
  open(with_buckets());
  int64_t y = 0;
  const int64_t x = 7;
  const tilecast_input half{&x, 4};
  const tilecast_input odd{&x, 3};
  const tilecast_output output{&y, sizeof y};
  EXPECT_EQ(run(x, y), TILECAST_OK);
  EXPECT_FAILS(tilecast_run(runtime, &half, 1, &output, 1), TILECAST_INPUT_ERROR, "several buckets");
  EXPECT_FAILS(tilecast_run(runtime, &odd, 1, &output, 1), TILECAST_INPUT_ERROR, "3 bytes: step[x=8] takes");
  EXPECT_EQ(tilecast_run_entry(runtime, "step[x=2x2]", &half, 1, &output, 1), TILECAST_OK);
  EXPECT_EQ(y, x);
}

TEST_F(CApi, ARecordingHoldsTheCallsOfEveryRuntime) {
  tilecast_recording* recording = nullptr;
  int64_t y = 0;
  EXPECT_EQ(run(1, y), TILECAST_OK);
  ASSERT_EQ(tilecast_recording_create(&recording), TILECAST_OK);
  EXPECT_FAILS(tilecast_recording_profile(recording, 1, &profile), TILECAST_INPUT_ERROR, "no call");
  EXPECT_EQ(run(1, y), TILECAST_OK);
  open(delay());
  tilecast_call* call = submit(2, y);
  ASSERT_EQ(tilecast_recording_profile(recording, 1, &profile), TILECAST_OK);
  EXPECT_EQ(figure("calls"), 2);
  EXPECT_EQ(tilecast_wait(call), TILECAST_OK);
  tilecast_recording_free(recording);
}

TEST_F(CApi, BadArgumentsAreNamed) {
  int64_t word = 0;
  const tilecast_input good{&word, 8};
  const tilecast_input short_input{&word, 4};
  const tilecast_input no_data{nullptr, 8};
  const tilecast_output output{&word, 8};
  tilecast_call* call = nullptr;
  tilecast_executable* other = executable;
  tilecast_runtime* unmade = nullptr;
  EXPECT_FAILS(tilecast_submit(runtime, &short_input, 1, &output, 1, &call), TILECAST_INPUT_ERROR, "takes 8 bytes");
  EXPECT_FAILS(tilecast_run(runtime, &good, 1, nullptr, 0), TILECAST_INPUT_ERROR, "1 outputs, but 0");
  EXPECT_FAILS(tilecast_run(runtime, &no_data, 1, &output, 1), TILECAST_INPUT_ERROR, "`inputs[0].data` is NULL");
  EXPECT_FAILS(tilecast_run(runtime, &good, 1, nullptr, 1), TILECAST_INPUT_ERROR, "`outputs` is NULL");
  EXPECT_FAILS(tilecast_run(nullptr, &good, 1, &output, 1), TILECAST_INPUT_ERROR, "`runtime` is NULL");
  EXPECT_FAILS(tilecast_submit(runtime, &good, 1, &output, 1, nullptr), TILECAST_INPUT_ERROR, "`call` is NULL");
  EXPECT_FAILS(tilecast_wait(nullptr), TILECAST_INPUT_ERROR, "`call` is NULL");
  EXPECT_FAILS(tilecast_runtime_create(executable, -1, &unmade), TILECAST_INPUT_ERROR, "threads is -1");
  EXPECT_FAILS(tilecast_load(nullptr, &other), TILECAST_INPUT_ERROR, "`path` is NULL");
  EXPECT_FAILS(tilecast_load((path + ".absent").c_str(), &other), TILECAST_FILE_ERROR, ".absent");
  EXPECT_EQ(other, nullptr);
}

}  // namespace
}  // namespace tilecast
