#include "error_text.h"
#include "every_field.h"
#include "round_trip_executable.h"

namespace tilecast {
namespace {

using testing::HasSubstr;

TEST(Structure, RefusesWhatATaskDmaCannotReach) {
  using enum Space;
  for (const Transfer& transfer : {plain_copy(Slot, 0, Dram, 128, 8), plain_copy(Host, 0, Shared, 0, 8),
                                   plain_copy(Slot, 121, Shared, 0, 8), plain_copy(Slot, INT64_MAX, Shared, 0, 8)}) {
    Executable executable = round_trip_executable();
    executable.entries[0].blocks[0].commands[1].work = transfer;
    EXPECT_THAT(error_text(ErrorKind::File, [&] { check_structure(executable); }), HasSubstr("command 1 "));
  }
}

struct Fields : testing::Test {
  // Tries one wrong value, and puts the right one back.
  template <typename Field>
  void expect_refused(Field& field, std::type_identity_t<Field> wrong, const char* message) {
    std::swap(field, wrong);
    EXPECT_THAT(error(), HasSubstr(message));
    std::swap(field, wrong);
    EXPECT_EQ(error(), "");
  }
  std::string error() const {
    return error_text(ErrorKind::File, [&] { check_structure(executable); });
  }
  Segment& segment(int command) { return std::get<Transfer>(block.commands[command].work).segments.edit()[0]; }

  Executable executable = every_field_executable();
  Entry& entry = executable.entries[0];
  Block& block = entry.blocks[0];
  EngineWork& engines = std::get<EngineWork>(block.commands[3].work);
};

TEST_F(Fields, TheLayoutMustAddUpAndStagesMeetOnlyInSlots) {
  expect_refused(executable.stages, 0, "of 0 stages");
  expect_refused(executable.stages, 3, "of 3 stages");
  expect_refused(executable.replicas, 2, "2 DRAM layouts for 1 chiplets");
  expect_refused(executable.idle_devices, 2, "with 2 idle");
  expect_refused(executable.stages, 2, "writes to another stage");
}

TEST_F(Fields, EveryIndexMustExist) {
  expect_refused(block.next, 3, "no block 3");
  expect_refused(block.branch->block, -2, "no block -2");
  expect_refused(block.branch->chiplet, 2, "no chiplet 2");
  expect_refused(block.queues[1].channel, 2, "no channel 2");
  expect_refused(block.commands[0].queue, 8, "no queue 8");
  expect_refused(block.commands[0].layer, 2, "no layer 2");
  expect_refused(block.commands[5].collective, 2, "no collective 2");
  expect_refused(block.commands[1].waits[0].count, 2, "waits for 2 commands of queue 0, which has 1");
  expect_refused(engines.program, 2, "no program 2");
  expect_refused(engines.launches.edit()[1].engine, 8, "no engine 8");
  expect_refused(engines.launches.edit()[1].engine, 2, "an engine appears twice");
  expect_refused(engines.run_time_parameters[0].parameter, 2, "no parameter 2");
  expect_refused(entry.outputs[0].count->axis, 2, "no axis 2");
}

TEST_F(Fields, EveryRangeMustLieInItsMemory) {
  const Target& target = executable.target;
  expect_refused(entry.inputs[0].address, 185, "outside host");
  expect_refused(entry.outputs[0].count->address, 201, "outside host");
  expect_refused(std::get<HostOp>(block.commands[0].work).inputs[0].view.strides[1], -5, "outside host");
  expect_refused(engines.program_address, target.scratchpad_bytes() - 16, "outside scratchpad");
  expect_refused(segment(1).offsets->max_offset, 2048, "outside dram");
  expect_refused(segment(1).offsets->words, target.control_bytes() - 16, "outside control");
  expect_refused(segment(1).loops[0].destination_stride, -33, "outside shared");
  expect_refused(segment(5).destination.offset, 191, "outside writable dram");
  expect_refused(block.commands[3].predicate, 4, "not on a multiple of 8");
  expect_refused(executable.chiplets[0].weights_offset, 24, "overlap");
  expect_refused(executable.chiplets[0].slot_bytes, target.usable_dram_bytes(), "bytes of DRAM");
  expect_refused(executable.timing_only, "", "has 0 bytes of weights, not 64");
}

TEST_F(Fields, EachKindOfCommandDoesOnlyItsOwnWork) {
  expect_refused(block.commands[0].work, Confirmation{}, "does not suit its queue");
  expect_refused(segment(1).source.chiplet, 1, "cannot copy");
  expect_refused(segment(2).source.space, Space::Shared, "cannot copy");
  expect_refused(segment(4).destination.space, Space::Shared, "cannot copy");
  expect_refused(segment(5).destination.chiplet, 0, "cannot copy");
}

}  // namespace
}  // namespace tilecast
