#include "simulator/hazards.h"

#include <bitset>
#include <random>

#include "error_text.h"
#include "round_trip_executable.h"

namespace tilecast {
namespace {

using testing::HasSubstr;

struct Hazards : testing::Test {
  Executable executable = round_trip_executable();
  std::vector<Block>& blocks = executable.entries[0].blocks;
  std::vector<Command>& commands() { return blocks[0].commands; }
  std::string hazard() {
    return error_text(ErrorKind::Hazard, [&] { verify(executable); });
  }
};

TEST_F(Hazards, EveryWaitIsNeeded) {
  EXPECT_EQ(hazard(), "");
  for (const int index : {1, 3, 4, 5}) {
    const std::vector<Wait> waits = std::exchange(commands()[index].waits, {});
    EXPECT_THAT(hazard(), HasSubstr("no wait orders"));
    commands()[index].waits = waits;
  }
  executable.programs[0][7].a = 2;
  EXPECT_THAT(hazard(), HasSubstr("tile instruction 1 (map) reads scratchpad bytes [1024, 1088)"));
}

TEST_F(Hazards, FindsADeadlock) {
  commands()[1].waits = {{4, 1}};
  EXPECT_THAT(hazard(), HasSubstr("deadlock"));
}

TEST_F(Hazards, FindsUnwrittenBytes) {
  commands()[1].work = plain_copy(Space::Slot, 0, Space::Shared, 0, 60);
  EXPECT_THAT(hazard(), HasSubstr("shared bytes [60, 64) of chiplet 0 before they are written"));
}

TEST_F(Hazards, OutputsMustBeWrittenOnEveryPath) {
  executable.programs.push_back({{Opcode::Write}, {Opcode::Halt}});
  blocks.insert(blocks.begin(),
                Block{{{CommandKind::GeneralCompute}}, {{0, {}, ControlProgram{1}}}, 1, Block::Branch{0, 0, 1}});
  EXPECT_EQ(hazard(), "");
  blocks[0].branch->block = Block::kReturn;
  EXPECT_THAT(hazard(), HasSubstr("output 'y'"));
}

TEST_F(Hazards, StridedWritesConflictExactlyWhenTheyShareAByte) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    commands().resize(6);
    std::bitset<256> written[2];
    for (const int side : {0, 1}) {
      Transfer transfer = plain_copy(Space::Dram, 0, Space::Dram, 256 + random() % 16, 1 + random() % 3);
      Segment& segment = transfer.segments[0];
      segment.loops = {{4, 0, static_cast<int64_t>(random() % 20)}};
      for (int64_t byte = 0; byte < segment.bytes(); ++byte) {
        written[side].set(segment.destination.offset - 256 + byte % 4 * segment.loops[0].destination_stride + byte / 4);
      }
      commands().push_back({side == 0 ? 1 : 4, {}, transfer});
    }
    ASSERT_EQ(hazard().empty(), (written[0] & written[1]).none()) << round;
  }
}

}  // namespace
}  // namespace tilecast
