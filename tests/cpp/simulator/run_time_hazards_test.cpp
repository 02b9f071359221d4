#include <functional>

#include "hazard_case.h"

namespace tilecast {
namespace {

using enum CommandKind;
using testing::HasSubstr;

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
