#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "support/error.h"
#include "timing_rig.h"

namespace tilecast::rig {
namespace {

using enum CommandKind;
using testing::HasSubstr;
using testing::ThrowsMessage;

void expect_ends(const Timeline& timeline, const std::vector<double>& ends_ns) {
  ASSERT_EQ(timeline.commands.size(), ends_ns.size());
  for (size_t at = 0; at < ends_ns.size(); ++at) EXPECT_NEAR(timeline.commands[at].end_ns, ends_ns[at], 1e-3) << at;
}

TEST(Links, TransfersShareDramUntilOneEnds) {
  Rig rig;
  rig.add({TaskDma, 0, 0}, copy(dram(), shared(), 10'000));
  rig.add({TaskDma, 0, 1}, copy(shared(), slot(), 30'000));
  expect_ends(rig.time(), {500 + 10'000 / 50.0, 500 + 40'000 / 100.0});
}

TEST(Links, HighWeightGetsItsShareHoweverManyFlowsTheOtherHas) {
  Rig rig(4);
  rig.executable.target.die_link = {.gb_per_s = 1000, .latency_ns = 0};
  rig.add({TaskDma, 0, 0}, copy(dram(), shared(), 30'000, 3));
  rig.add({TaskDma, 0, 1}, Transfer{{{dram(), shared(1), 20'000}, {dram(), shared(2), 20'000}}});
  expect_ends(rig.time(), {500 + 30'000 / 75.0, 500 + 70'000 / 100.0});
}

TEST(Links, WhatOneFlowCannotUseGoesToTheOthers) {
  Rig rig;
  rig.executable.target.host_link.latency_ns = 0;
  rig.add({ExternalHdma}, copy(host(), slot(), 10'000));
  rig.add({TaskDma}, copy(dram(), shared(), 9'000));
  const Timeline timeline = rig.time();
  expect_ends(timeline, {500 + 10'000 / 10.0, 500 + 9'000 / 90.0});
  EXPECT_EQ(timeline.commands[0].limit, Limit::HostLink);
  EXPECT_EQ(timeline.commands[1].limit, Limit::Dram);
}

TEST(Links, CopiesWithinDramAndShortRunsCostMore) {
  Rig rig;
  rig.add({TaskDma}, copy(dram(), dram(0, 10'000), 10'000));
  rig.add({TaskDma}, Transfer{{{dram(), shared(), 2, {{1000, 64, 2}}}}});
  expect_ends(rig.time(), {500 + 200, 700 + 500 + 1000 * 10 / 100.0});
}

TEST(Links, BroadcastReadsDramOnce) {
  Rig rig;
  rig.add({NeuralDma}, Transfer{{{dram(), {Space::Scratchpad}, 10'000, {}, {0, 1, 2, 3}}}});
  expect_ends(rig.time(), {600});
}

TEST(Links, RoutesGoAlongTheRowFirstAndEachWayIsItsOwnLink) {
  Rig rig(4);
  rig.executable.target.die_link.latency_ns = 0;
  rig.add({TaskDma, 0}, copy(shared(0), shared(3), 4000));  // by way of chiplet 1
  rig.add({TaskDma, 1}, copy(shared(1), shared(3), 4000));
  rig.add({TaskDma, 2}, copy(shared(2), shared(3), 4000));
  rig.add({TaskDma, 3}, copy(shared(3), shared(1), 4000));
  expect_ends(rig.time(), {700, 700, 600, 600});
}

TEST(Links, HopsAndSignalsBetweenChipletsAddLatency) {
  Rig rig(4, 2);
  const Wait first = rig.add({TaskDma, 7}, copy(dram(4), shared(7), 4000));
  rig.add({DeviceSync, 6}, Confirmation{}, {first});
  rig.add({DeviceSync, 0}, Confirmation{}, {first});
  expect_ends(rig.time(), {620, 620 + 50 + 100, 620 + 400 + 100});
}

TEST(Links, DevicesOfACardShareTheHostLinkButNotForEachOther) {
  Rig rig(1, 3);
  rig.executable.target.host_link.devices = 2;
  for (int32_t device = 0; device < 3; ++device) rig.add({ExternalHdma, device}, copy(host(), slot(device), 10'000));
  rig.add({ExternalHdma, 0, 1}, copy(slot(), host(), 10'000));
  rig.add({DeviceHdma, 0}, copy(dram(0), dram(1), 10'000));
  rig.add({DeviceHdma, 2}, copy(dram(2), dram(1), 10'000));
  expect_ends(rig.time(), {2700, 2700, 1700, 1700, 2200, 2200});
}

TEST(Links, NoRandomTrafficBeatsAPeak) {
  std::mt19937 random(1);
  for (int round = 0; round < 20; ++round) {
    Rig rig(4);
    rig.executable.target.dma.startup_ns = 0;
    for (int command = 0; command < 40; ++command) {
      const auto pick = [&](uint32_t count) { return static_cast<int32_t>(random() % count); };
      const Queue queue{TaskDma, pick(4), pick(2)};
      const Segment segment{dram(pick(4)), shared(queue.chiplet), 10 + pick(50'000)};
      rig.add(queue, Transfer{{segment}, 1 + pick(4)});
    }
    const Timeline timeline = rig.time();
    std::array<double, 4> rates{};
    std::array<double, 4> bytes{};
    double now_ns = 0;
    for (const LevelChange& change : timeline.dram_gb_per_s) {
      for (int chiplet = 0; chiplet < 4 && change.time_ns > now_ns; ++chiplet) {
        EXPECT_LE(rates[chiplet], 100 + 1e-6);
        bytes[chiplet] += rates[chiplet] * (change.time_ns - now_ns);
      }
      now_ns = change.time_ns;
      rates[change.chiplet] += change.change;
    }
    for (const DramTraffic& traffic : timeline.dram_traffic) {
      const TimedCommand& timed = timeline.commands[traffic.command];
      const double peak = traffic.chiplet == timed.queue.chiplet ? 100 : 40;
      EXPECT_GE(timed.end_ns - timed.start_ns + 1e-6, static_cast<double>(traffic.bytes) / peak);
      bytes[traffic.chiplet] -= static_cast<double>(round_up(traffic.bytes, 10));
    }
    for (const double unaccounted : bytes) EXPECT_NEAR(unaccounted, 0, 1e-2);
  }
}

// The time after the start-up and the ten instructions before the body.
double body_ns(const std::vector<Instruction>& body, const std::vector<int64_t>& lengths = {1000}) {
  Rig rig;
  rig.add({Engines}, rig.rows(body, lengths));
  return rig.time().commands[0].end_ns - 310;
}

TEST(EngineTiming, UnitsOverlapUnlessTheProgramWaits) {
  EXPECT_DOUBLE_EQ(body_ns({}), 1);
  EXPECT_DOUBLE_EQ(body_ns({kMac, kMac}), 1 + 400);
  EXPECT_DOUBLE_EQ(body_ns({kMac, kMap, kLoad}), 1 + 200);
  EXPECT_DOUBLE_EQ(body_ns({kLoad, kWaitForPort, kMac, {Opcode::Wait, 2}, kMap}), 1 + 40 + 1 + 200 + 1 + 100);
}

TEST(EngineTiming, QueuedLoadsHideTheirLatency) {
  EXPECT_DOUBLE_EQ(body_ns({kLoad, kLoad, kStore}), 1 + 20 + 60);
  EXPECT_DOUBLE_EQ(body_ns({kLoad, kWaitForPort, kLoad}), 2 * (1 + 20 + 20));
  EXPECT_DOUBLE_EQ(body_ns({kLoad, kMap, {Opcode::Wait, 4}, kStore}), 2 + 100 + 1 + 40);
}

TEST(EngineTiming, EnginesShareSharedMemoryAndTheLastEndsTheCommand) {
  EXPECT_DOUBLE_EQ(body_ns({kLoad}, std::vector<int64_t>(8, 1000)), 21 + 8 * 2000 / 400.0);
  EXPECT_DOUBLE_EQ(body_ns({kLoad}, {1000, 1000, 1000, 1000, 2000}), 21 + 2000 / 80.0 + 2000 / 100.0);
}

TEST(EngineTiming, TwoQueuesCannotUseOneEngineAtOnce) {
  Rig rig;
  rig.add({Engines, 0, 0}, rig.rows({kMac}));
  rig.add({Engines, 0, 1}, rig.rows({kMap}));
  const Timeline timeline = rig.time();
  expect_ends(timeline, {511, 511 + 411});
  EXPECT_EQ(timeline.commands[1].cause, 0);
  EXPECT_EQ(timeline.commands[0].limit, Limit::Tensor);
  EXPECT_EQ(timeline.commands[1].limit, Limit::Vector);
}

TEST(Calls, RunOneAfterAnotherBetweenTheDriversHalves) {
  Rig rig = pipeline();
  rig.executable.target.host.call_us = 2;
  const Timeline timeline = rig.time(2);
  EXPECT_DOUBLE_EQ(timeline.commands[0].start_ns, 1000);
  EXPECT_DOUBLE_EQ(timeline.calls[0].end_ns, 7622);
  EXPECT_DOUBLE_EQ(timeline.calls[1].end_ns, 2 * 7622);
}

TEST(Calls, InFlightOverlapOnlyOutsideTheDevicesOwnMemory) {
  // The second call's input arrives early, and its fetch starts when the first call's write-back ends.
  const Rig rig = pipeline();
  expect_ends(rig.time(2, 2), {700, 1800, 2330, 3692, 4212, 5022, 5622, 1400, 2700, 4732, 6094, 6614, 7424, 8024});
}

TEST(Calls, SlotsMustFitDram) {
  Rig rig = pipeline();
  rig.executable.chiplets[0].slot_bytes = rig.executable.target.usable_dram_bytes() / 2;
  EXPECT_EQ(rig.time(2, 2).calls.size(), 2);
  EXPECT_THAT([&] { rig.time(3, 3); }, ThrowsMessage<Error>(HasSubstr("in_flight=2")));
  EXPECT_THAT([&] { rig.time(1, 0); }, ThrowsMessage<Error>(HasSubstr("at least 1")));
}

TEST(Calls, DeadlockIsAnError) {
  Rig rig;
  const Wait first = rig.add({TaskDma}, copy(dram(), shared(), 10), {{1, 1}});
  rig.add({DeviceSync}, Confirmation{}, {first});
  rig.entry().layers[0].name = "a\nb";
  EXPECT_THAT([&] { rig.time(); },
              ThrowsMessage<Error>(HasSubstr("deadlock: a Task DMA command of layer 'a\\u000ab'")));
}

// Carries the input "n" to shared memory, and from there to control word 0.
Wait read_input(Rig& rig, bool overwritten = false) {
  rig.entry().inputs.push_back({"n", Format::I64, {1}, 0});
  Wait last = rig.add({Host}, convert(Format::I64, 0, Format::I32, 8, 1));
  last = rig.add({ExternalHdma}, copy(host(8), slot(0, 16), 4), {last});
  last = rig.add({TaskDma}, copy(slot(0, 16), shared(), 4), {last});
  if (overwritten) last = rig.add({Engines}, rig.rows({kStore}), {last});
  const int32_t program =
      rig.program({{Opcode::Read, 1, 0, field(Format::I32), field(Space::Shared)}, {Opcode::Write, 1}, {Opcode::Halt}});
  return rig.add({GeneralCompute}, ControlProgram{program}, {last});
}

double duration_ns(const TimedCommand& timed) { return timed.end_ns - timed.start_ns; }

TEST(ControlTiming, KnownInputSetsCountsParametersAndPredicates) {
  Rig rig;
  const Wait word = read_input(rig);
  rig.add({TaskDma},
          Transfer{{{.source = dram(),
                     .destination = shared(),
                     .run_bytes = 100,
                     .loops = {{1000, 100, 100}},
                     .count_word = 0}}},
          {word});
  EngineWork work = rig.rows({kMac});
  work.run_time_parameters = {{.parameter = 0, .word = 0, .min = 1, .max = 1000}};
  rig.add({Engines}, work, {word});
  rig.last().macs = 1000;
  rig.last().predicate = 0;

  const Timeline given = rig.time(1, 1, {{"n", {300}}});
  EXPECT_NEAR(duration_ns(given.commands[3]), 100 + 3 + 4, 1e-6);
  EXPECT_NEAR(duration_ns(given.commands[4]), 500 + 300, 1e-6);
  EXPECT_NEAR(duration_ns(given.commands[5]), 311 + 60, 1e-6);
  EXPECT_EQ(given.commands[5].macs, 300);
  EXPECT_THAT(derive_call(rig.executable, 0, {{"n", {300}}}).assumptions, testing::IsEmpty());

  const Timeline guessed = rig.time();
  EXPECT_EQ(guessed.commands[4].bytes, 0);
  EXPECT_TRUE(guessed.commands[5].skipped);
  EXPECT_THAT(derive_call(rig.executable, 0).assumptions,
              testing::ElementsAre(HasSubstr("transfer's length"), HasSubstr("whether a command runs")));

  EXPECT_THAT([&] { rig.time(1, 1, {{"n", {1001}}}); }, ThrowsMessage<Error>(HasSubstr("of 1001, outside")));
  EXPECT_THAT([&] { rig.time(1, 1, {{"m", {1}}}); }, ThrowsMessage<Error>(HasSubstr("no input 'm'")));
  EXPECT_THAT([&] { rig.time(1, 1, {{"n", {1, 2}}}); }, ThrowsMessage<Error>(HasSubstr("2 were given")));
}

TEST(ControlTiming, BranchFollowsTheInputUnlessAnEngineOverwroteIt) {
  for (const bool overwritten : {false, true}) {
    Rig rig;
    read_input(rig, overwritten);
    EXPECT_THAT(derive_call(rig.executable, 0).assumptions, testing::IsEmpty());
    rig.block().branch = {.block = 1};
    rig.entry().blocks.emplace_back();
    rig.add({TaskDma}, copy(dram(), shared(), 1000));
    const DerivedCall derived = derive_call(rig.executable, 0, {{"n", {1}}});
    EXPECT_EQ(derived.call.record.visits.size(), overwritten ? 1 : 2);
    EXPECT_EQ(derived.assumptions.size(), overwritten ? 1 : 0);
    if (overwritten) continue;
    const Timeline timeline = rig.time(1, 1, {{"n", {1}}});
    EXPECT_NEAR(timeline.commands[4].start_ns, timeline.commands[3].end_ns + 10, 1e-6);
  }
}

TEST(ControlTiming, LoopThatOnlyDataEndsIsBounded) {
  Rig rig;
  read_input(rig);
  rig.block().next = 0;
  rig.block().branch = {.block = Block::kReturn};
  EXPECT_EQ(rig.time().visits.size(), 64);
  EXPECT_THAT(derive_call(rig.executable, 0).assumptions, testing::ElementsAre(HasSubstr("after 64 trips")));
}

}  // namespace
}  // namespace tilecast::rig
