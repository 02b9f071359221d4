#include <bitset>
#include <functional>
#include <random>

#include "hazard_case.h"
#include "round_trip_executable.h"

namespace tilecast {
namespace {

using enum CommandKind;
using testing::HasSubstr;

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

}  // namespace
}  // namespace tilecast
