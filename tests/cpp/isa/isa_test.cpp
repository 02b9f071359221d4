#include <rapidcheck.h>

#include <set>

#include "error_text.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

using testing::HasSubstr;

std::set<int64_t> bytes_of(int64_t address, int64_t run_bytes, int rank, const Axes& counts, const Axes& strides) {
  std::set<int64_t> bytes;
  for (int64_t index = 0; rank == 0 && index < run_bytes; ++index) bytes.insert(address + index);
  for (int64_t index = 0; rank > 0 && index < counts[rank - 1]; ++index) {
    bytes.merge(bytes_of(address + index * strides[rank - 1], run_bytes, rank - 1, counts, strides));
  }
  return bytes;
}

TEST(Footprint, HoldsExactlyTheBytesTouched) {
  EXPECT_TRUE(rc::check([] {
    TileOp op{.rank = 3};
    for (int axis = 0; axis < op.rank; ++axis) {
      op.extents[axis] = *rc::gen::inRange(1, 5);
      op.result.strides[axis] = *rc::gen::element(0, 4, -4, 6, 8, -16, 24, 64);
    }
    const Footprint found = result_footprint(op);
    RC_ASSERT(bytes_of(found.address, found.run_bytes, found.loops, found.counts, found.strides) ==
              bytes_of(0, 4, op.rank, op.extents, op.result.strides));
  }));
}

TEST(Cost, PeaksAreThePublishedOnes) {
  const Target atom = load_target("atom");
  EXPECT_EQ(2 * peak_macs_per_ns(atom, Format::Dlf16) * atom.engines(), 32768);
  EXPECT_DOUBLE_EQ(mac_ns(atom, {1, 100, 65, 32}, Format::Dlf16), 2 * 100 / 0.625 + 16);
}

struct LastOp : EngineListener {
  TileOp last;
  void issue(const TileOp& op, int64_t /*cycle*/) override { last = op; }
  void wait(uint8_t /*unit_mask*/, int64_t /*cycle*/) override {}
};

TEST(ScalarCore, OnlyTheWindowOfALoadMustBeInRange) {
  using enum Opcode;
  const Program program = {{Opcode::Shape, 1},
                           {Extent, 0, 0, 0, 8},
                           {Parameter, 1},
                           {Add, 2, 0, 0, 99},
                           {Window, 0, 1, 2},
                           {Tile, 0, 0, 0, -8},
                           {Stride, 0, 0, 0, 4},
                           {Stride, 1, 0, 0, 4},
                           {Splat, 2},
                           {Load, 1, 0, 2},
                           {Halt}};
  EXPECT_EQ(decode_program(encode(program)), program);
  LastOp listener;
  const auto run = [&](int64_t begin) {
    return error_text(ErrorKind::Run, [&] { run_engine_program(load_target("atom"), program, {&begin, 1}, listener); });
  };
  EXPECT_EQ(run(2), "");
  EXPECT_EQ(source_footprint(listener.last, 0).run_bytes, 24);
  EXPECT_THAT(run(1), HasSubstr("outside the shared memory"));
}

struct CountingPort : ControlPort {
  int accesses = 0;
  int64_t read(Space /*space*/, int64_t /*address*/, Format /*format*/) override { return ++accesses; }
  void write(int64_t /*address*/, int64_t /*value*/) override { ++accesses; }
  void out_of_range(int64_t /*value*/, int64_t /*begin*/, int64_t /*end*/) override {}
};

TEST(ScalarCore, AControlProgramTrapsBeforeABadAccessReachesItsPort) {
  CountingPort port;
  const auto run = [&](Instruction access, int64_t address) {
    const Program program = {{Opcode::Parameter, 1}, access, {Opcode::Halt}};
    return error_text(ErrorKind::Run, [&] { run_control_program(program, {&address, 1}, port); });
  };
  const auto read = [](Space space) { return Instruction{Opcode::Read, 2, 1, 0, static_cast<int32_t>(space)}; };
  const Instruction write{Opcode::Write, 0, 0, 1};
  EXPECT_THAT(run(read(Space::Host), 0), HasSubstr("cannot read host memory"));
  EXPECT_THAT(run(read(Space::Scratchpad), 0), HasSubstr("cannot read scratchpad memory"));
  EXPECT_THAT(run(read(Space::Dram), INT64_MAX), HasSubstr("outside every memory"));
  EXPECT_THAT(run(write, -8), HasSubstr("outside every memory"));
  EXPECT_THAT(run(write, 4), HasSubstr("not on a multiple of 8"));
  EXPECT_EQ(port.accesses, 0);
  EXPECT_EQ(run(read(Space::Dram), 3), "");
  EXPECT_EQ(run(write, 8), "");
  EXPECT_EQ(port.accesses, 2);
}

TEST(Decoder, RefusesBadPrograms) {
  for (const Program& program :
       {Program{}, Program{{Opcode::Add}}, Program{{Opcode::Halt, 1}}, Program{{Opcode::BranchEqual, 0, 0, 0, 1}}}) {
    EXPECT_NE(error_text(ErrorKind::File, [&] { decode_program(encode(program)); }), "");
  }
}

}  // namespace
}  // namespace tilecast
