// Each claim of docs/executable.md, by an executable that breaks it and a near twin that does not.
#include "simulator/hazards.h"

#include <bitset>
#include <functional>
#include <random>

#include "error_text.h"
#include "isa/tile_op.h"
#include "round_trip_executable.h"
#include "small_executable.h"

namespace tilecast {
namespace {

using enum CommandKind;
using testing::HasSubstr;

constexpr int64_t kWord = SmallExecutable::kWord;
constexpr int64_t kWork = SmallExecutable::kWork;
constexpr const char* kRace = "no wait orders the two";
constexpr const char* kUnwritten = "before they are written";

Address weights(int32_t chiplet = 0) { return {Space::Dram, chiplet, SmallExecutable::kWeights}; }
Address dram(int64_t offset, int32_t chiplet = 0) { return {Space::Dram, chiplet, offset}; }
Address slot(int64_t offset = 0) { return {Space::Slot, 0, offset}; }
Address shared(int64_t offset = 0, int32_t chiplet = 0) { return {Space::Shared, chiplet, offset}; }
Address scratchpad(int64_t offset = 0) { return {Space::Scratchpad, 0, offset}; }

// Empty if there is none.
std::string hazard_in(const Executable& executable) {
  return error_text(ErrorKind::Hazard, [&] { verify(executable); });
}

// Each command waits for all before it, until a test clears its waits.
struct Case : SmallExecutable {
  static constexpr int64_t kProgramAddress = 4096;
  using SmallExecutable::SmallExecutable;

  std::string hazard() const { return hazard_in(executable); }

  Command& fill(Address to, int64_t bytes = kWord) {
    return move(TaskDma, {weights(to.chiplet), to, bytes}, to.chiplet);
  }
  Command& read(Address from, int64_t bytes = kWord) { return move(TaskDma, {from, slot(1024), bytes}); }
  Command& write_word(int32_t address, int32_t chiplet = 0) {
    return add(GeneralCompute, ControlProgram{add_program({{Opcode::Write, 0, 0, 0, address}})}, chiplet);
  }

  // Loads the program into each launch's engine, and runs it.
  Command& run(const Program& program, const std::vector<EngineWork::Launch>& launches = {{0}}) {
    const int32_t number = add_program(program);
    Segment load{dram(0), scratchpad(kProgramAddress), std::ssize(executable.programs[number]) * kInstructionBytes};
    for (const EngineWork::Launch& launch : launches) load.engines.push_back(launch.engine);
    move(NeuralDma, load);
    return add(Engines, EngineWork{number, kProgramAddress, launches});
  }

  // Ends the last block and starts another. A branch tests word 0.
  void end_block(int32_t next, std::optional<int32_t> branch = {}) {
    block().next = next;
    if (branch) block().branch = {.block = *branch};
    entry().blocks.emplace_back();
  }
};

// Engine programs on tiles of one float. Register t0 is a constant, t1 lies in shared memory at parameter 0, and t2 and
// t3 lie in the scratchpad at 0 and 4.
constexpr Instruction kLoad{Opcode::Load, 2, 1};
constexpr Instruction kStore{Opcode::Store, 1, 2};
constexpr Instruction kSet{Opcode::Map, 2, 0};
constexpr Instruction kCopy{Opcode::Map, 3, 2};
constexpr Instruction kSquare{Opcode::Mac, 3, 2, 2};
constexpr Instruction kWaitForAll{Opcode::Wait, 7};

Instruction wait_for(Unit unit) { return {Opcode::Wait, static_cast<uint8_t>(1 << static_cast<int>(unit))}; }

Program tile_program(const Program& body) {
  Program program = {{Opcode::Parameter, 1},
                     {Opcode::Splat, 0},
                     {Opcode::Tile, 1, 0, 1},
                     {Opcode::Tile, 2},
                     {Opcode::Tile, 3, 0, 0, 4}};
  program.insert(program.end(), body.begin(), body.end());
  return program;
}

std::string hazard_in_program(const Program& body) {
  Case test;
  test.fill(shared());
  test.run(tile_program(body), {{0, {0}}});
  return test.hazard();
}

// Shared memory's first word is written, and then two commands of different queues touch it.
std::string hazard_in_pair(bool first_writes, bool second_writes, bool ordered, int64_t second_address = 0) {
  Case test("rebel100");
  test.fill(shared(), 2 * kWord);
  test.end_block(1);
  const auto touch = [&](bool writes, int64_t address, int32_t chiplet) -> Command& {
    const Address own = dram(kWork, chiplet);
    return test.move(TaskDma, {writes ? weights(chiplet) : shared(address), writes ? shared(address) : own, kWord},
                     chiplet);
  };
  touch(first_writes, 0, 1);
  Command& second = touch(second_writes, second_address, 2);
  if (!ordered) second.waits.clear();
  return test.hazard();
}

TEST(Races, UnorderedCommandsConflictUnlessBothRead) {
  EXPECT_EQ(hazard_in_pair(false, false, false), "");
  for (const auto& [first, second] : {std::pair(true, false), {false, true}, {true, true}}) {
    EXPECT_EQ(hazard_in_pair(first, second, true), "");
    EXPECT_EQ(hazard_in_pair(first, second, false, kWord), "");
    EXPECT_THAT(hazard_in_pair(first, second, false, kWord - 1),
                HasSubstr(fmt::format("it {} shared bytes [7, 8) of chiplet 0, which command 0 (Task DMA on chiplet 1, "
                                      "layer 'lookup') {}, and no wait",
                                      second ? "writes" : "reads", first ? "writes" : "reads")));
  }
}

TEST(Races, EveryWaitOfARoundTripIsNeeded) {
  Executable executable = round_trip_executable();
  EXPECT_EQ(hazard_in(executable), "");
  for (Command& command : executable.entries[0].blocks[0].commands) {
    for (Wait& wait : command.waits) {
      --wait.count;
      EXPECT_THAT(hazard_in(executable), HasSubstr(kRace));
      ++wait.count;
    }
  }
}

TEST(Races, AWaitCoversOnlyAsManyCommandsAsItCounts) {
  Case test;
  test.fill(slot(0));
  test.fill(slot(kWord));
  Wait& wait = test.to_host(slot(kWord), 0, 1).waits.at(0);
  EXPECT_EQ(test.hazard(), "");
  --wait.count;
  EXPECT_THAT(test.hazard(), HasSubstr(kRace));
}

TEST(Races, OrderCarriesThroughOtherQueuesAndAcrossDevices) {
  Case test("atom", 2);
  test.move(DeviceHdma, {weights(0), dram(kWork, 1), kWord});
  test.add(DeviceSync, Confirmation{}, 1);
  test.to_host(dram(kWork, 1), 0, 1).waits = {{1, 1}};
  EXPECT_EQ(test.hazard(), "");
  test.block().commands[1].waits.clear();
  EXPECT_THAT(test.hazard(), HasSubstr(kRace));
}

TEST(Races, AWriterMustWaitForEveryReader) {
  Case test("rebel100");
  test.fill(shared());
  for (const int32_t chiplet : {1, 2})
    test.move(TaskDma, {shared(), dram(kWork, chiplet), kWord}, chiplet).waits = {{0, 1}};
  Command& writer = test.fill(shared());
  EXPECT_EQ(test.hazard(), "");
  for (const int32_t reader : {1, 2}) {
    writer.waits = {{reader, 1}};
    EXPECT_THAT(test.hazard(), HasSubstr(fmt::format("which command {} ", 3 - reader)));
  }
}

TEST(Races, EachChipletAndEngineHasItsOwnMemory) {
  Case test("rebel100");
  test.fill(shared(0, 0));
  test.fill(shared(0, 1)).waits.clear();
  test.add(NeuralDma,
           Transfer{{{weights(), scratchpad(), kWord, {}, {0, 1}}, {weights(), scratchpad(), kWord, {}, {2}}}});
  EXPECT_EQ(test.hazard(), "");
  std::get<Transfer>(test.block().commands[2].work).segments.edit()[1].engines = {2, 1};
  EXPECT_THAT(test.hazard(), HasSubstr("scratchpad bytes [0, 8) of engine 1"));
}

TEST(Races, HostCommandsTouchExactlyTheirViews) {
  const auto hazard = [](int64_t sent_from) {
    Case test;
    test.entry().inputs = {{"x", Format::I64, {8}, 0}};
    const HostTensor even_words{0, Format::I64, {{2}, {-2}, 2}};
    test.add(Host, HostOp{"convert", {{4 * kWord, Format::I64, View::dense({2})}}, {even_words}});
    test.from_host(sent_from, slot(), 1).waits.clear();
    return test.hazard();
  };
  EXPECT_EQ(hazard(kWord), "");
  EXPECT_EQ(hazard(4 * kWord), "");
  EXPECT_THAT(hazard(0), HasSubstr(kRace));
  EXPECT_THAT(hazard(2 * kWord), HasSubstr(kRace));
}

TEST(Races, SegmentsOfOneTransferAreUnordered) {
  const auto hazard = [](const std::vector<Segment>& segments) {
    Case test;
    test.fill(shared(), 4 * kWord);
    test.add(TaskDma, Transfer{segments});
    return test.hazard();
  };
  const auto copy = [](int64_t from, int64_t to) { return Segment{shared(from), shared(to), kWord}; };
  const auto conflict = HasSubstr("another part of the same command");
  EXPECT_EQ(hazard({copy(0, 8), copy(0, 16)}), "");
  EXPECT_THAT(hazard({copy(0, 8), copy(0, 15)}), conflict);
  EXPECT_THAT(hazard({copy(0, 8), copy(8, 16)}), conflict);
  EXPECT_THAT(hazard({copy(0, 8), copy(16, 0)}), conflict);
  EXPECT_THAT(hazard({copy(0, 7)}), conflict);
}

TEST(Races, EnginesOfOneCommandAreUnordered) {
  const auto hazard = [](const Program& body, int64_t second_address) {
    Case test;
    test.fill(shared());
    test.run(tile_program(body), {{0, {0}}, {1, {second_address}}});
    return test.hazard();
  };
  EXPECT_EQ(hazard({kLoad}, 0), "");
  for (const Program& body : {Program{kSet, kWaitForAll, kStore}, Program{kLoad, kStore}}) {
    EXPECT_EQ(hazard(body, 4), "");
    EXPECT_THAT(hazard(body, 3), HasSubstr("another part of the same command"));
  }
}

TEST(Races, AFetchCannotOverwriteWhatAnEngineIsUsing) {
  const auto hazard = [](int64_t address) {
    Case test;
    test.run(tile_program({kSet}), {{0, {0}}});
    test.move(NeuralDma, {weights(), scratchpad(address), 4, {}, {0}}).waits.clear();
    return test.hazard();
  };
  EXPECT_EQ(hazard(4), "");
  EXPECT_THAT(hazard(0), HasSubstr(kRace));
  EXPECT_THAT(hazard(Case::kProgramAddress), HasSubstr(kRace));
}

TEST(Races, StridedWritesConflictExactlyWhenTheyShareAByte) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    Case test;
    std::bitset<256> written[2];
    for (const int side : {0, 1}) {
      const auto below = [&](uint32_t limit) { return static_cast<int64_t>(random() % limit); };
      const Segment segment{weights(), slot(120 + below(16)), 1 + below(3), {{4, 0, below(40) - 20}}};
      for (int64_t byte = 0; byte < segment.bytes(); ++byte) {
        written[side].set(segment.destination.offset + byte % 4 * segment.loops[0].destination_stride + byte / 4);
      }
      test.block().queues.push_back({TaskDma, 0, side});
      test.block().commands.push_back({side, {}, Transfer{{segment}}});
    }
    ASSERT_EQ(test.hazard().empty(), (written[0] & written[1]).none()) << round;
  }
}

TEST(Races, ASegmentMayHaveMoreLoopsThanATile) {
  const auto hazard = [](int64_t address) {
    Case test;
    Segment sparse{weights(), shared(), 1};
    for (int64_t stride = 3; std::ssize(sparse.loops) < kMaxAxes + 2; stride *= 3)
      sparse.loops.push_back({2, 0, stride});
    test.add(TaskDma, Transfer{{sparse, {weights(), shared(address), 1}}});
    return test.hazard();
  };
  constexpr int64_t kLast = (177'147 - 3) / 2;  // 3 + 9 + ... + 3^10
  EXPECT_EQ(hazard(kLast - 1), "");
  EXPECT_THAT(hazard(kLast), HasSubstr(kRace));
}

TEST(Units, NeedAWaitForTheRightUnitBetweenThem) {
  using enum Unit;
  struct Pair {
    Instruction first;
    Unit unit;
    Instruction second;
  };
  for (const auto& [first, unit, second] : {Pair{kLoad, LoadStore, kCopy},
                                            {kLoad, LoadStore, kSquare},
                                            {kSet, Vector, kStore},
                                            {kStore, LoadStore, kSet},
                                            {kSquare, Tensor, kLoad},
                                            {kSquare, Tensor, kCopy},
                                            {kCopy, Vector, kSquare}}) {
    const Instruction right = wait_for(unit);
    const Instruction others{Opcode::Wait, static_cast<uint8_t>(kWaitForAll.a - right.a)};
    EXPECT_EQ(hazard_in_program({kSet, kWaitForAll, first, right, second}), "");
    EXPECT_THAT(hazard_in_program({kSet, kWaitForAll, first, others, second}), HasSubstr("no wait between them"));
    EXPECT_THAT(hazard_in_program({kSet, kWaitForAll, right, first, second}), HasSubstr("no wait between them"));
  }
  EXPECT_THAT(
      hazard_in_program({kLoad, kCopy}),
      HasSubstr("tile instruction 1 (map) reads scratchpad bytes [0, 4), which tile instruction 0 (load) writes"));
}

TEST(Units, NeedNoWaitWithinOneOrToReadTogether) {
  EXPECT_EQ(hazard_in_program({kSet, kCopy, kSet}), "");
  EXPECT_EQ(hazard_in_program({kLoad, kStore, kLoad}), "");
  EXPECT_EQ(hazard_in_program({kSet, kWaitForAll, kSquare, kStore}), "");
}

TEST(Units, OnlyAMapMayLieOnItsSourceAndOnlyExactly) {
  const auto hazard = [](Instruction instruction, int32_t address) {
    return hazard_in_program({kSet, kWaitForAll, {Opcode::Address, 3, 0, 0, address}, instruction});
  };
  EXPECT_EQ(hazard(kCopy, 0), "");
  EXPECT_THAT(hazard(kCopy, 2), HasSubstr("writes scratchpad bytes [2, 4)"));
  EXPECT_EQ(hazard(kSquare, 4), "");
  EXPECT_THAT(hazard(kSquare, 0), HasSubstr("writes scratchpad bytes [0, 4)"));
}

TEST(Units, AMapInPlaceKeepsItsStrideAndElementSize) {
  const auto hazard = [](Format format, int32_t stride) {
    return hazard_in_program({{Opcode::Shape, 1},
                              {Opcode::Extent, 0, 0, 0, 2},
                              {Opcode::Stride, 2, 0, 0, 4},
                              kSet,
                              {Opcode::Tile, 3, static_cast<uint8_t>(format)},
                              {Opcode::Stride, 3, 0, 0, stride},
                              kCopy});
  };
  EXPECT_EQ(hazard(Format::I32, 4), "");
  EXPECT_THAT(hazard(Format::I32, 8), HasSubstr("writes scratchpad bytes [0, 4)"));
  EXPECT_THAT(hazard(Format::F16, 4), HasSubstr("writes scratchpad bytes [0, 2)"));
}

TEST(Units, AProgramCannotOverwriteItself) {
  EXPECT_EQ(hazard_in_program({{Opcode::Address, 2, 0, 0, Case::kProgramAddress - 4}, kSet}), "");
  EXPECT_THAT(hazard_in_program({{Opcode::Address, 2, 0, 0, Case::kProgramAddress - 3}, kSet}), HasSubstr(kRace));
}

TEST(Unwritten, OnlyProgramsWeightsStateAndInputsStartWritten) {
  const auto hazard = [](CommandKind kind, const Segment& segment) {
    Case test;
    test.entry().inputs = {{"x", Format::I64, {1}, 16}};
    test.entry().outputs = {{"y", Format::I64, {1}, 24}};
    test.move(kind, segment);
    test.to_host(weights(), 24, 1);
    return test.hazard();
  };
  EXPECT_EQ(hazard(TaskDma, {dram(0), shared(), kWork}), "");
  EXPECT_EQ(hazard(ExternalHdma, {{Space::Host, 0, 16}, slot(), kWord}), "");
  EXPECT_THAT(hazard(TaskDma, {dram(0), shared(), kWork + 1}),
              HasSubstr("dram bytes [12288, 12289) of chiplet 0 before"));
  EXPECT_THAT(hazard(ExternalHdma, {{Space::Host, 0, 17}, slot(), kWord}), HasSubstr("host bytes [24, 25) before"));
  EXPECT_THAT(hazard(TaskDma, {slot(), shared(), 1}), HasSubstr(kUnwritten));
  EXPECT_THAT(hazard(TaskDma, {shared(), slot(), 1}), HasSubstr(kUnwritten));
  EXPECT_THAT(hazard(NeuralDma, {scratchpad(), slot(), 1, {}, {0}}), HasSubstr(kUnwritten));
}

TEST(Unwritten, OneEntryCannotRelyOnAnother) {
  Case test;
  test.fill(dram(kWork));
  test.read(dram(kWork));
  test.executable.entries.push_back(test.entry());
  Entry& second = test.executable.entries[1];
  second.name = "second";
  EXPECT_EQ(test.hazard(), "");
  second.blocks[0].commands.erase(second.blocks[0].commands.begin());
  EXPECT_THAT(test.hazard(), testing::AllOf(HasSubstr("entry 'second'"), HasSubstr(kUnwritten)));
}

TEST(Unwritten, TheGapsOfAStridedWriteStaySo) {
  const auto hazard = [](int64_t stride) {
    Case test;
    test.move(TaskDma, {weights(), shared(), kWord, {{2, 0, stride}}});
    test.read(shared(), 2 * kWord);
    return test.hazard();
  };
  EXPECT_EQ(hazard(kWord), "");
  EXPECT_THAT(hazard(kWord + 1), HasSubstr("shared bytes [8, 9) of chiplet 0 before they are written"));
}

TEST(Unwritten, AnEngineNeedsItsProgramItsSourcesAndWhatItAccumulatesInto) {
  EXPECT_EQ(hazard_in_program({kSet, kCopy}), "");
  EXPECT_THAT(hazard_in_program({kCopy, kSet}), HasSubstr("scratchpad bytes [0, 4) of engine 0 of chiplet 0 before"));

  const Instruction accumulate{Opcode::Mac, 3, 0, 0, TileFlags{.accumulate = true}.pack()};
  EXPECT_EQ(hazard_in_program({{Opcode::Mac, 3, 0, 0}, accumulate}), "");
  EXPECT_THAT(hazard_in_program({accumulate}), HasSubstr("scratchpad bytes [4, 8) of engine 0 of chiplet 0 before"));

  Case test;
  EngineWork& work = std::get<EngineWork>(test.run({}).work);
  EXPECT_EQ(test.hazard(), "");
  work.launches.edit().push_back({1});
  EXPECT_THAT(test.hazard(), HasSubstr("scratchpad bytes [4096, 4104) of engine 1 of chiplet 0 before"));
}

TEST(Unwritten, ALoadReadsOnlyItsWindow) {
  const auto hazard = [](int32_t window_end) {
    return hazard_in_program({{Opcode::Shape, 1},
                              {Opcode::Extent, 0, 0, 0, 4},
                              {Opcode::Stride, 1, 0, 0, 4},
                              {Opcode::Stride, 2, 0, 0, 4},
                              {Opcode::Add, 2, 0, 0, window_end},
                              {Opcode::Window, 0, 0, 2},
                              kLoad});
  };
  EXPECT_EQ(hazard(2), "");
  EXPECT_THAT(hazard(3), HasSubstr("shared bytes [8, 12) of chiplet 0 before"));
}

TEST(Unwritten, BytesMustBeWrittenOnEveryPath) {
  const auto hazard = [](int64_t other_bytes) {
    Case test;
    test.write_word(0);
    test.end_block(1, 4);
    test.fill(shared());
    test.end_block(2);
    test.end_block(3);  // the paths join here, before the second has been seen
    test.read(shared());
    test.end_block(Block::kReturn);
    test.fill(shared(), other_bytes);
    test.block().next = 2;
    return test.hazard();
  };
  EXPECT_EQ(hazard(kWord), "");
  EXPECT_THAT(hazard(kWord - 1), testing::AllOf(HasSubstr("block 3"), HasSubstr("shared bytes [7, 8)")));
}

TEST(Unwritten, ALoopsFirstTripCannotReadWhatALaterOneWould) {
  const auto hazard = [](bool filled_before) {
    Case test;
    test.write_word(0);
    if (filled_before) test.fill(shared());
    test.end_block(1);
    test.read(shared());
    test.fill(shared());
    test.end_block(2, 1);
    return test.hazard();
  };
  EXPECT_EQ(hazard(true), "");
  EXPECT_THAT(hazard(false), HasSubstr(kUnwritten));
}

TEST(Unwritten, OutputsAndTheirCountsMustEndWrittenOnEveryPath) {
  Case test;
  test.entry().outputs = {{"y", Format::I64, {2}, 0, Port::Count{0, 2 * kWord}}};
  test.write_word(0);
  test.end_block(1, 1);
  Segment& segment = std::get<Transfer>(test.to_host(weights(), 0, 3).work).segments.edit()[0];
  EXPECT_EQ(test.hazard(), "");
  segment.run_bytes = 3 * kWord - 1;
  EXPECT_THAT(test.hazard(), HasSubstr("output 'y' can be returned with host bytes [23, 24) not written"));
  segment.run_bytes = 3 * kWord;
  test.entry().blocks[0].branch->block = Block::kReturn;
  EXPECT_THAT(test.hazard(), HasSubstr("output 'y' can be returned with host bytes [0, 16) not written"));
}

TEST(Deadlocks, WaitsCannotFormACycle) {
  Case test;
  test.fill(shared(0));
  test.add(DeviceSync, Confirmation{}).waits.clear();
  test.fill(shared(kWord));
  Wait& wait = test.block().commands[1].waits.emplace_back(Wait{0, 1});
  EXPECT_EQ(test.hazard(), "");
  wait.count = 2;
  EXPECT_THAT(test.hazard(),
              HasSubstr("deadlock: command 1 (Device Sync on chiplet 0, layer 'lookup') waits for command 2"));
}

TEST(Deadlocks, ACommandCannotWaitForItselfOrOneBehindIt) {
  Case test;
  for (int command = 0; command < 3; ++command) test.fill(shared());
  for (const int32_t count : {1, 2, 3}) {
    test.block().commands[1].waits = {{0, count}};
    EXPECT_EQ(test.hazard().find("deadlock") != std::string::npos, count > 1) << count;
  }
}

TEST(Deadlocks, SomePathMustReturn) {
  Case test;
  test.write_word(0);
  test.block().next = 0;
  test.block().branch = {.block = Block::kReturn};
  EXPECT_EQ(test.hazard(), "");
  test.block().branch->block = 0;
  EXPECT_THAT(test.hazard(), HasSubstr("no path through its blocks returns"));
}

// One word moved, at an offset of up to `max_offset` that control word 0 gives.
Segment steered(Address from, Address to, int64_t max_offset, bool on_source) {
  return {from, to, kWord, {{1, 0, 0}}, {}, {{0, max_offset, on_source}}};
}

TEST(RunTime, EachUseOfAControlWordReadsIt) {
  const std::vector<std::function<void(Case&)>> uses = {
      [](Case& test) { test.fill(shared()).predicate = 0; },
      [](Case& test) { test.move(TaskDma, steered(weights(), shared(), 8, true)); },
      [](Case& test) {
        test.move(TaskDma, {weights(), shared(), kWord, {{2, 8, 8}}, {}, {}, 0});
      },
      [](Case& test) {
        std::get<EngineWork>(test.run({}, {{0, {0}}}).work).run_time_parameters = {{0, 0, 0, 1}};
      }};
  for (const auto& use : uses) {
    const auto hazard = [&](int32_t word, int32_t chiplet, bool ordered) {
      Case test("rebel100");
      test.write_word(word, chiplet);
      use(test);
      for (Command& command : test.block().commands)
        std::erase_if(command.waits, [&](Wait wait) { return !ordered && wait.queue == 0; });
      return test.hazard();
    };
    EXPECT_EQ(hazard(0, 0, true), "");
    EXPECT_THAT(hazard(0, 0, false), HasSubstr(kRace));
    EXPECT_THAT(hazard(8, 0, true), HasSubstr("control bytes [0, 8) of chiplet 0 before"));
    EXPECT_THAT(hazard(0, 1, true), HasSubstr("control bytes [0, 8) of chiplet 0 before"));
  }
}

TEST(RunTime, OffsetsReadOneWordForEachTurnOfTheLoop) {
  Case test;
  test.write_word(0);
  test.write_word(8);
  Segment& segment =
      std::get<Transfer>(test.move(TaskDma, steered(weights(), shared(), 8, true)).work).segments.edit()[0];
  segment.loops[0].count = 2;
  EXPECT_EQ(test.hazard(), "");
  segment.loops[0].count = 3;
  EXPECT_THAT(test.hazard(), HasSubstr("control bytes [16, 24) of chiplet 0 before"));
}

TEST(RunTime, ABranchReadsItsWord) {
  Case test;
  test.write_word(0);
  test.end_block(1, 1);
  EXPECT_EQ(test.hazard(), "");
  test.entry().blocks[0].branch->word = 8;
  EXPECT_THAT(test.hazard(), HasSubstr("its branch reads control bytes [8, 16)"));
}

TEST(RunTime, ASourceOffsetReadsItsWholeRange) {
  const auto hazard = [](int64_t max_offset) {
    Case test;
    test.write_word(0);
    test.fill(shared(), 4 * kWord);
    test.move(TaskDma, steered(shared(), slot(), max_offset, true));
    return test.hazard();
  };
  EXPECT_EQ(hazard(3 * kWord), "");
  EXPECT_THAT(hazard(3 * kWord + 1), HasSubstr("shared bytes [32, 33) of chiplet 0 before"));
}

TEST(RunTime, ADestinationOffsetConflictsOverItsWholeRange) {
  const auto hazard = [](int64_t max_offset) {
    Case test;
    test.write_word(0);
    test.move(TaskDma, steered(weights(), dram(SmallExecutable::kState), max_offset, false));
    test.to_host(dram(SmallExecutable::kState + 4 * kWord), 0, 1).waits.clear();
    return test.hazard();
  };
  EXPECT_EQ(hazard(3 * kWord), "");
  EXPECT_THAT(hazard(3 * kWord + 1), HasSubstr(kRace));
}

TEST(RunTime, ADestinationOffsetInitialisesNothing) {
  const auto hazard = [](bool filled_before) {
    Case test;
    test.write_word(0);
    if (filled_before) test.fill(shared());
    test.move(TaskDma, steered(weights(), shared(), kWord, false));
    test.read(shared());
    return test.hazard();
  };
  EXPECT_EQ(hazard(true), "");
  EXPECT_THAT(hazard(false), HasSubstr(kUnwritten));
}

TEST(RunTime, ACountIsTakenAtItsMaximum) {
  const auto hazard = [](int64_t count) {
    Case test;
    test.write_word(0);
    test.fill(shared(), 2 * kWord);
    test.move(TaskDma, {shared(), slot(), kWord, {{count, kWord, kWord}}, {}, {}, 0});
    return test.hazard();
  };
  EXPECT_EQ(hazard(2), "");
  EXPECT_THAT(hazard(3), HasSubstr("shared bytes [16, 24) of chiplet 0 before"));
}

TEST(RunTime, AParameterIsTakenAtItsMaximum) {
  const auto hazard = [](int64_t max) {
    Case test;
    test.write_word(0);
    test.fill(shared());
    std::get<EngineWork>(test.run(tile_program({kLoad}), {{0, {0}}}).work).run_time_parameters = {{0, 0, 0, max}};
    return test.hazard();
  };
  EXPECT_EQ(hazard(4), "");
  EXPECT_THAT(hazard(5), HasSubstr("shared bytes [8, 9) of chiplet 0 before"));
}

TEST(RunTime, APredicateIsTakenAsTrue) {
  Case test;
  test.write_word(0);
  test.fill(slot()).predicate = 0;
  Command& reader = test.to_host(slot(), 0, 1);
  EXPECT_EQ(test.hazard(), "");
  reader.waits.clear();
  EXPECT_THAT(test.hazard(), HasSubstr(kRace));
}

TEST(RunTime, AControlProgramsReadsAreCheckedAndGiveZero) {
  // It writes the control word whose address it has read.
  const auto hazard = [](int64_t address, int64_t word, bool ordered = true) {
    Case test;
    test.fill(shared());
    const int32_t program = test.add_program({{Opcode::Parameter, 1},
                                              {Opcode::Read, 2, 1, uint8_t(Format::I64), int32_t(Space::Shared)},
                                              {Opcode::Write, 0, 0, 2}});
    Command& command = test.add(GeneralCompute, ControlProgram{program, {address}});
    if (!ordered) command.waits.clear();
    test.fill(slot()).predicate = word;
    return test.hazard();
  };
  EXPECT_EQ(hazard(0, 0), "");
  EXPECT_THAT(hazard(0, 0, false), HasSubstr(kRace));
  EXPECT_THAT(hazard(0, 8), HasSubstr("control bytes [8, 16) of chiplet 0 before"));
  EXPECT_THAT(hazard(1, 0), HasSubstr("shared bytes [8, 9) of chiplet 0 before"));
  EXPECT_THAT(hazard(1 << 20, 0), HasSubstr("cannot reach shared address 1048576"));
}

TEST(RunTime, AProgramThatWouldTrapIsRefused) {
  Case test;
  test.write_word(4);
  EXPECT_THAT(test.hazard(), HasSubstr("control word 4 is not on a multiple of 8"));
  EXPECT_THAT(hazard_in_program({{Opcode::Address, 2, 0, 0, -1}, kSet}), HasSubstr("outside the scratchpad"));
}

}  // namespace
}  // namespace tilecast
