#include "hazard_case.h"

namespace tilecast {
namespace {

using enum CommandKind;
using testing::HasSubstr;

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

}  // namespace
}  // namespace tilecast
