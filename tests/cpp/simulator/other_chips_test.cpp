// The parts that a target may declare, with times worked out by hand.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <string>
#include <vector>

#include "error_text.h"
#include "isa/cost.h"
#include "simulator/hazards.h"
#include "small_executable.h"
#include "timing_rig.h"

namespace tilecast::rig {
namespace {

using enum CommandKind;
using testing::HasSubstr;

std::vector<int64_t> ends_ns(const Rig& rig) {
  std::vector<int64_t> ends;
  for (const TimedCommand& timed : rig.time().commands) ends.push_back(std::llround(timed.end_ns));
  return ends;
}

// Of 10 x 10, at a row per nanosecond.
Target array_target(Dataflow dataflow, int64_t arrays) {
  Target target = round_target(1);
  target.engine.dataflow = dataflow;
  target.engine.arrays = arrays;
  target.engine.mac_sustained = 1;
  return target;
}

TEST(Arrays, AWeightStationaryOneWaitsForWeightsOnlyWithFewRows) {
  Target target = array_target(Dataflow::WeightStationary, 1);
  target.engine.weight_load_cycles = 10;
  EXPECT_DOUBLE_EQ(mac_ns(target, {.rows = 1, .columns = 20, .depth = 30}, Format::F16), 6 * 10);
  EXPECT_DOUBLE_EQ(mac_ns(target, {.rows = 50, .columns = 20, .depth = 30}, Format::F16), 6 * 50);
}

TEST(Arrays, AnOutputStationaryOneIsPaddedInRowsButNotInDepth) {
  const Target target = array_target(Dataflow::OutputStationary, 1);
  EXPECT_DOUBLE_EQ(mac_ns(target, {.rows = 11, .columns = 20, .depth = 33}, Format::F16), 4 * 33);
  EXPECT_DOUBLE_EQ(mac_ns(target, {.rows = 11, .columns = 20, .depth = 1}, Format::F16), 4 * 10);
}

TEST(Arrays, SeveralShareBlocksOrRowsButAddNoVectorLanes) {
  const Target target = array_target(Dataflow::WeightStationary, 4);
  EXPECT_DOUBLE_EQ(mac_ns(target, {.rows = 100, .columns = 20, .depth = 40}, Format::F16), 2 * 100);
  EXPECT_DOUBLE_EQ(mac_ns(target, {.rows = 100, .columns = 10, .depth = 10}, Format::F16), 25);
  EXPECT_DOUBLE_EQ(vector_ns(target, 10, 100, Arithmetic::Add, false, false), 100);
}

TEST(Arrays, FillDelaysVectorWorkButNotTheNextMac) {
  constexpr Instruction kWaitForArray{Opcode::Wait, 2};
  Rig rig;
  rig.add({Engines}, rig.rows({kMac, kWaitForArray, kMac, kWaitForArray, kMap}));
  const int64_t without_ns = ends_ns(rig)[0];
  rig.executable.target.engine.fill_cycles = 50;
  EXPECT_EQ(ends_ns(rig)[0], without_ns + 50 - 1);  // the scalar core issues the Map meanwhile
}

TEST(VectorUnit, OnlyAFoldAlongTheRowCrossesLanes) {
  Target target = round_target(1);
  target.engine.cross_lane_cycles = 3;
  target.engine.wide_vector_rate = 1;
  TileOp op{.kind = TileKind::Reduce, .arithmetic = Arithmetic::Add, .rank = 2, .extents = {5, 20}, .source_count = 1};
  op.sources[0].strides = {80, 4};
  op.result.strides = {0, 4};
  EXPECT_DOUBLE_EQ(compute_ns(target, op), 10);
  op.result.strides = {4, 0};
  EXPECT_DOUBLE_EQ(compute_ns(target, op), 10 * (1 + 3));
}

TEST(Dram, LatencyDelaysAWaiterButNotTheQueue) {
  Rig rig;
  rig.executable.target.dram.latency_ns = 300;
  const Wait first = rig.add({TaskDma}, copy(dram(), shared(), 10'000));
  rig.add({TaskDma}, copy(dram(), shared(), 10'000));
  rig.add({DeviceSync}, Confirmation{}, {first});
  EXPECT_THAT(ends_ns(rig), testing::ElementsAre(600, 1200, 600 + 300 + 10 + 100));
}

TEST(Wiring, TheMeshHasTheWidthGiven) {
  Rig rig(4);
  rig.add({TaskDma}, copy(shared(3), shared(0), 4000));
  EXPECT_EQ(ends_ns(rig)[0], 500 + 2 * 10 + 100);
  rig.executable.target.mesh_width = 4;
  EXPECT_EQ(ends_ns(rig)[0], 500 + 3 * 10 + 100);
}

// From device 0 of four, all at once. A link takes 500 ns for each, and a hop 700.
std::vector<int64_t> sends_ns(Wiring wiring, const std::vector<int32_t>& receivers) {
  Rig rig(1, 4);
  rig.executable.target.device_link.topology = wiring;
  for (const int32_t to : receivers) rig.add({DeviceHdma, 0, to}, copy(dram(0), dram(to), 10'000));
  return ends_ns(rig);
}

TEST(Wiring, ASwitchHasOneWayOutAndARingTwo) {
  EXPECT_THAT(sends_ns(Wiring::Switch, {1, 3}), testing::Each(500 + 700 + 1000));
  EXPECT_THAT(sends_ns(Wiring::Ring, {1, 3}), testing::Each(500 + 700 + 500));
}

TEST(Wiring, EachHopAddsItsLatency) {
  EXPECT_EQ(sends_ns(Wiring::Switch, {2})[0], 500 + 700 + 500);
  EXPECT_EQ(sends_ns(Wiring::Ring, {2})[0], 500 + 2 * 700 + 500);
  EXPECT_EQ(sends_ns(Wiring::Torus, {2})[0], 500 + 700 + 500);
  EXPECT_EQ(sends_ns(Wiring::Torus, {3})[0], 500 + 2 * 700 + 500);
}

std::string hazard_with(Executable executable, int64_t sram_levels) {
  executable.target = with_overrides(
      executable.target, {{"sram_levels", sram_levels}, {"clusters", int64_t{1}}, {"engines_per_cluster", int64_t{1}}});
  return error_text(ErrorKind::Hazard, [&] { verify(executable); });
}

TEST(OneSram, ANeuralDmaAndATaskDmaCanRace) {
  SmallExecutable small;
  const Address weights = dram(0, SmallExecutable::kWeights);
  small.move(TaskDma, {weights, shared(), 8});
  small.move(NeuralDma, {.source = weights, .destination = {Space::Scratchpad}, .run_bytes = 8, .engines = {0}})
      .waits.clear();
  EXPECT_EQ(hazard_with(small.executable, 2), "");
  EXPECT_THAT(hazard_with(small.executable, 1), HasSubstr("no wait orders the two"));
}

TEST(OneSram, AProgramCannotStoreOntoItsOwnTiles) {
  const auto storing_at = [](int32_t address) {
    SmallExecutable small;
    const int32_t program = small.add_program({{Opcode::Shape, 1},
                                               {Opcode::Splat, 0, field(Format::F32)},
                                               {Opcode::Tile, 1, field(Format::F32), 0, address},
                                               {Opcode::Tile, 2, field(Format::F32)},
                                               {Opcode::Map, 2, 0},
                                               {Opcode::Wait, 7},
                                               {Opcode::Store, 1, 2}});
    small.move(NeuralDma,
               {.source = dram(), .destination = {Space::Scratchpad, 0, 4096}, .run_bytes = 64, .engines = {0}});
    small.add(Engines, EngineWork{program, 4096, {{0}}});
    return small.executable;
  };
  EXPECT_EQ(hazard_with(storing_at(0), 2), "");
  EXPECT_EQ(hazard_with(storing_at(64), 1), "");
  EXPECT_THAT(hazard_with(storing_at(0), 1), HasSubstr("another part of the same command"));
}

}  // namespace
}  // namespace tilecast::rig
