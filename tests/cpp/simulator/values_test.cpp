#include "simulator/values.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <numeric>
#include <set>

#include "addresses.h"
#include "error_text.h"
#include "small_executable.h"
#include "support/arithmetic.h"

namespace tilecast {
namespace {

using enum CommandKind;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using Words = std::vector<int64_t>;

constexpr int64_t kOutput = SmallExecutable::kOutput;
constexpr int64_t kProgramAddress = 1024;

Address state() { return {Space::Dram, 0, SmallExecutable::kState}; }
Address work(int32_t chiplet = 0) { return {Space::Dram, chiplet, SmallExecutable::kWork}; }

// Calls the entry with its input at the start of host memory, and its output at kOutput.
class Machine {
 public:
  explicit Machine(const SmallExecutable& small, ValueOptions options = {})
      : simulator(small.executable, std::move(options)) {
    check_structure(small.executable);
  }

  Words call(const Words& input, int64_t output_words) {
    std::ranges::copy(std::as_bytes(std::span(input)), simulator.host_memory().begin());
    record = simulator.run(0);
    Words output(output_words);
    std::copy_n(&simulator.host_memory()[kOutput], output_words * kWord, reinterpret_cast<std::byte*>(output.data()));
    return output;
  }

  std::string trap(const Words& input) {
    return error_text(ErrorKind::Run, [&] { call(input, 0); });
  }

  ValueSimulator simulator;
  ControlRecord record;
};

// Adds parameter 1 to the word of shared memory at parameter 0, and the first word of the scratchpad to that.
Program adding_program() {
  constexpr auto kI64 = static_cast<uint8_t>(Format::I64);
  const int32_t add = TileFlags{static_cast<uint8_t>(Arithmetic::Add)}.pack();
  return {{Opcode::Parameter, 1, 0, 0, 0},
          {Opcode::Parameter, 2, 0, 0, 1},
          {Opcode::Tile, 0, kI64, 1},
          {Opcode::Splat, 1, kI64, 2},
          {Opcode::Tile, 2, kI64, 0, 0},
          {Opcode::Tile, 3, kI64, 0, 8},
          {Opcode::Load, 3, 0, 1},
          {Opcode::Wait, 7},
          {Opcode::Map, 3, 3, 1, add},
          {Opcode::Map, 3, 3, 2, add},
          {Opcode::Wait, 7},
          {Opcode::Store, 0, 3}};
}

// Output i is input i + weight i + 10 * i, from engine i.
struct Adder : SmallExecutable {
  enum Step { Upload, Stage, LoadProgram, LoadWeights, Compute, Unstage, Download };

  Adder() {
    const int32_t program = add_program(adding_program());
    from_host(0, slot(), 3);
    move(TaskDma, {slot(), shared(), 3 * kWord});
    const int64_t program_bytes = std::ssize(executable.programs[0]) * kInstructionBytes;
    move(NeuralDma, {{Space::Dram}, scratchpad(kProgramAddress), program_bytes, {}, {0, 1, 2}});
    Transfer scatter;
    EngineWork launches{program, kProgramAddress};
    for (int32_t engine = 0; engine < 3; ++engine) {
      scatter.segments.edit().push_back(
          {{Space::Dram, 0, kWeights + engine * kWord}, scratchpad(), kWord, {}, {engine}});
      launches.launches.edit().push_back({engine, {engine * kWord, 10 * engine}});
    }
    add(NeuralDma, scatter);
    add(Engines, launches);
    move(TaskDma, {shared(), slot(64), 3 * kWord});
    to_host(slot(64), kOutput, 3);
  }

  Command& command(Step step) { return block().commands[step]; }
};

TEST(Values, EnginesComputeTheSameWithAnyThreadsOrOrder) {
  const Adder adder;
  for (const ValueOptions& options : {ValueOptions{1}, {3}, {1, 1}, {2, 2}}) {
    Machine machine(adder, options);
    EXPECT_THAT(machine.call({1, 2, 3}, 3), ElementsAre(1001, 1013, 1025));
    EXPECT_THAT(machine.call({0, 0, -25}, 3), ElementsAre(1000, 1011, 997));
  }
}

TEST(Values, ShufflingExposesAMissingWait) {
  Adder adder;
  adder.command(Adder::Unstage).waits.clear();
  std::set<Words> outputs;
  for (uint64_t seed = 0; seed < 40; ++seed) outputs.insert(Machine(adder, {1, seed}).call({1, 2, 3}, 3));
  EXPECT_THAT(outputs, ElementsAre(Words{1, 2, 3}, Words{1001, 1013, 1025}));
}

TEST(Values, ShufflingPoisonsSramAtEachCall) {
  SmallExecutable small;
  small.move(TaskDma, {shared(), slot(), kWord});
  small.move(NeuralDma, {scratchpad(), slot(kWord), kWord, {}, {5}});
  small.to_host(slot(), kOutput, 2);
  small.move(TaskDma, {weights(), shared(), kWord});
  small.move(NeuralDma, {weights(), scratchpad(), kWord, {}, {5}});
  Machine machine(small, {1, 7});
  EXPECT_THAT(machine.call({}, 2), ElementsAre(-1, -1));
  EXPECT_THAT(machine.call({}, 2), ElementsAre(-1, -1));
}

TEST(Values, AnEngineTrapsWithoutItsProgram) {
  Adder adder;
  std::get<Transfer>(adder.command(Adder::LoadProgram).work).segments.edit()[0].engines = {0, 2};
  EXPECT_THAT(Machine(adder, {2}).trap({}), AllOf(HasSubstr("is not at byte 1024 of engine 1"), HasSubstr("'lookup'")));
}

TEST(Values, AnEngineTrapsOutsideSharedMemory) {
  Adder adder;
  std::get<EngineWork>(adder.command(Adder::Compute).work).launches.edit()[2].parameters[0] = 1024 * 1024 - 4;
  EXPECT_THAT(Machine(adder).trap({}), HasSubstr("outside the shared memory"));
}

TEST(Values, ADeadlockIsAnError) {
  Adder adder;
  adder.command(Adder::Stage).waits.push_back({adder.command(Adder::Compute).queue, 1});
  for (const ValueOptions& options : {ValueOptions{}, {1, 3}}) {
    EXPECT_THAT(error_text(ErrorKind::Hazard, [&] { Machine(adder, options).call({}, 0); }), HasSubstr("deadlock"));
  }
}

TEST(Values, ARunTimeParameterReplacesEachLaunchsOwn) {
  Adder adder;
  EngineWork again = std::get<EngineWork>(adder.command(Adder::Compute).work);
  again.run_time_parameters = {{.parameter = 1, .word = 0, .min = 1, .max = 5}};
  adder.read_control_words(1);
  adder.add(Engines, again);
  adder.move(TaskDma, {shared(), slot(), 3 * kWord});
  adder.to_host(slot(), kOutput, 3);
  Machine machine(adder);
  EXPECT_THAT(machine.call({5, 0, 0}, 3), ElementsAre(2010, 2017, 2029));
  EXPECT_THAT(machine.trap({6, 0, 0}), HasSubstr("parameter of 6 is outside its declared range [1, 5]"));
}

TEST(Values, AScratchpadGetsWhatDramHeldAtTheTime) {
  SmallExecutable small;
  small.from_host(0, work(), 1);
  small.move(NeuralDma, {work(), scratchpad(), kWord, {}, {3}});
  small.move(TaskDma, {weights(), work(), kWord});
  small.move(NeuralDma, {scratchpad(), slot(), kWord, {}, {3}});
  small.to_host(slot(), kOutput, 1);
  EXPECT_THAT(Machine(small).call({42}, 1), ElementsAre(42));
}

// The input is three byte offsets into the weights, and how many of them to use.
SmallExecutable gather() {
  SmallExecutable small;
  small.from_host(0, slot(), 4);
  small.read_control_words(4, 500);
  small.move(TaskDma, {weights(), work(), 2 * kWord, {{3, 0, 2 * kWord}}, {}, {{0, 400, true}}, 3 * kWord});
  small.to_host(work(), kOutput, 6);
  return small;
}

TEST(Values, RunTimeOffsetsAndCountsSteerATransfer) {
  const SmallExecutable small = gather();
  Machine machine(small);
  EXPECT_THAT(machine.call({80, 0, 499, 2}, 6), ElementsAre(1010, 1011, 1000, 1001, 0, 0));
  ASSERT_EQ(machine.record.visits.size(), 1);
  ASSERT_EQ(machine.record.visits[0].runs.size(), 1);
  const ControlRecord::Run& run = machine.record.visits[0].runs[0];
  EXPECT_EQ(run.command, 1);
  EXPECT_EQ(run.work.reads, 4);
  ASSERT_EQ(run.words.size(), 4);
  EXPECT_EQ(run.words.items()[2].address, 16);
  EXPECT_EQ(run.words.items()[2].value, 499);
}

TEST(Values, RunTimeWordsOutOfRangeTrapAndLeaveTheMachineUsable) {
  const SmallExecutable small = gather();
  Machine machine(small);
  EXPECT_THAT(machine.trap({0, 500, 0, 3}),
              AllOf(HasSubstr("index 500 is out of range [0, 500)"), HasSubstr("lookup")));
  EXPECT_THAT(machine.trap({0, 408, 0, 3}), HasSubstr("offset of 408 is outside its declared range [0, 400]"));
  EXPECT_THAT(machine.trap({0, 0, 0, 4}), HasSubstr("count of 4 is outside its declared range [0, 3]"));
  EXPECT_THAT(machine.call({400, 8, 8, 3}, 6), ElementsAre(1050, 1051, 1001, 1002, 1001, 1002));
}

TEST(Values, AControlProgramCannotReachOutsideMemory) {
  for (const int64_t address : {int64_t{-8}, int64_t{1} << 40, INT64_MAX - 7}) {
    for (const Instruction access : {Instruction{Opcode::Read, 2, 1, uint8_t(Format::I64), int32_t(Space::Dram)},
                                     Instruction{Opcode::Write, 0, 0, 1}}) {
      SmallExecutable small;
      small.add(GeneralCompute, ControlProgram{small.add_program({{Opcode::Parameter, 1}, access}), {address}});
      EXPECT_THAT(Machine(small).trap({}), HasSubstr("lie outside"));
    }
  }
}

TEST(Values, ASkippedCommandStillReleasesThoseThatWait) {
  SmallExecutable small;
  small.from_host(0, slot(), 1);
  small.read_control_words(1);
  small.move(TaskDma, {weights(), slot(), kWord}).predicate = 0;
  small.to_host(slot(), kOutput, 1);
  Machine machine(small);
  EXPECT_THAT(machine.call({1}, 1), ElementsAre(1000));
  EXPECT_THAT(machine.call({0}, 1), ElementsAre(0));
}

TEST(Values, OneSegmentCanSpanTheWeightsAndTheState) {
  SmallExecutable small;
  small.from_host(0, state(), 2);
  const Address last_weight{Space::Dram, 0, SmallExecutable::kState - kWord};
  small.move(TaskDma, {last_weight, slot(), 2 * kWord, {{2, kWord, 2 * kWord}}});
  small.to_host(slot(), kOutput, 4);
  EXPECT_THAT(Machine(small).call({7, 8}, 4), ElementsAre(1511, 7, 7, 8));
}

TEST(Values, LargeStridedTransfersSurviveBeingSplitOverThreads) {
  constexpr int64_t kRows = 300;
  constexpr int64_t kColumns = 200;
  constexpr int64_t kRowBytes = kColumns * kWord;
  SmallExecutable small;
  small.from_host(0, slot(), kRows * kColumns);
  small.move(TaskDma, {slot((kRows - 1) * kRowBytes), shared(), kRowBytes, {{kRows, -kRowBytes, kRowBytes}}});
  small.move(TaskDma, {shared(), work(), kWord, {{kRows, kRowBytes, kWord}, {kColumns, kWord, kRows * kWord}}});
  small.to_host(work(), kOutput, kRows * kColumns);
  Words input(kRows * kColumns);
  std::iota(input.begin(), input.end(), 0);
  Words rotated;
  for (int64_t column = 0; column < kColumns; ++column) {
    for (int64_t row = kRows - 1; row >= 0; --row) rotated.push_back(row * kColumns + column);
  }
  EXPECT_TRUE(Machine(small, {3}).call(input, kRows * kColumns) == rotated);
}

TEST(Values, DataCrossesChipletsAndDevices) {
  SmallExecutable small("rebel100", 2);
  small.move(TaskDma, {weights(2), shared(0, 1), kWord}, 1);
  small.move(TaskDma, {shared(0, 1), work(3), kWord}, 1);
  small.move(DeviceHdma, {work(3), work(6), kWord}, 3);
  small.add(DeviceSync, Confirmation{}, 6);
  small.to_host(work(6), kOutput, 1);
  small.to_host(work(5), kOutput + kWord, 1);
  EXPECT_THAT(Machine(small).call({}, 2), ElementsAre(3000, 0));
}

// Block 1 counts the input down to 0. If it never gets there, the loop is endless.
SmallExecutable countdown() {
  SmallExecutable small;
  small.from_host(0, slot(), 1);
  small.read_control_words(1);
  small.block().next = 1;
  small.entry().blocks.push_back({.branch = {{.word = 0, .block = 1}}});
  const int32_t decrement = small.add_program({{Opcode::Read, 1, 0, uint8_t(Format::I64), int32_t(Space::Control)},
                                               {Opcode::Sub, 1, 1, 0, 1},
                                               {Opcode::Write, 1}});
  small.add(GeneralCompute, ControlProgram{decrement});
  return small;
}

TEST(Values, TheRecordListsTheBlocksVisited) {
  const SmallExecutable small = countdown();
  Machine machine(small);
  machine.call({3}, 0);
  std::vector<std::pair<int32_t, int64_t>> seen;
  for (const auto& visit : machine.record.visits)
    seen.emplace_back(visit.block, visit.runs.at(0).words.items().at(0).value);
  EXPECT_THAT(seen, ElementsAre(std::pair{0, 3}, std::pair{1, 2}, std::pair{1, 1}, std::pair{1, 0}));
}

TEST(Values, AnEndlessLoopTrapsOrCanBeAbandoned) {
  const SmallExecutable small = countdown();
  Machine machine(small);
  EXPECT_THAT(machine.trap({0}), HasSubstr("has not returned after 1000000 blocks"));
  struct Interrupt {};
  EXPECT_THROW(machine.simulator.run(0, [] { throw Interrupt{}; }), Interrupt);
  machine.call({1}, 0);
  EXPECT_EQ(machine.record.visits.size(), 2);
}

}  // namespace
}  // namespace tilecast
