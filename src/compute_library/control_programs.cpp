#include "compute_library/assembler.h"
#include "compute_library/programs.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

Scalar read(Assembler& code, Space space, Format format, Scalar address) {
  const Scalar value{0, code.new_register()};
  code.emit({Opcode::Read, value.reg, address.reg, static_cast<uint8_t>(format), static_cast<int32_t>(space)});
  return value;
}

}  // namespace

Program gather_program(Space index_space, Format index_format) {
  Assembler code;
  const Scalar address = code.parameter(kIndexAddress);
  const Scalar index_stride = code.parameter(kIndexStride);
  const Scalar rows = code.parameter(kRowCount);
  const Scalar row_stride = code.parameter(kRowStride);
  const Scalar word = code.parameter(kOffsetWords);
  const Scalar lowest = code.sub(0, rows);
  code.repeat(code.parameter(kIndexCount), [&](Scalar) {
    const Scalar index = read(code, index_space, index_format, address);
    code.emit({Opcode::Check, index.reg, lowest.reg, rows.reg});
    const Scalar row = code.rem(code.add(index, rows), rows);
    code.emit(Opcode::Write, code.mul(row, row_stride).reg, 0, word);
    code.emit(Opcode::Add, address.reg, address.reg, index_stride);
    code.emit(Opcode::Add, word.reg, word.reg, int64_t{sizeof(int64_t)});
  });
  return code.finish();
}

Program count_program(Space length_space, Format length_format) {
  Assembler code;
  const Scalar length = read(code, length_space, length_format, code.parameter(kLengthAddress));
  const Scalar count = code.min(code.sub(length, code.parameter(kFirstRow)), code.parameter(kMostRows));
  code.emit(Opcode::Max, count.reg, count.reg, 0);
  code.emit(Opcode::Write, count.reg, 0, code.parameter(kCountWord));
  return code.finish();
}

// The counter is written before the flag is read, so that a run without values still knows it.
Program decision_program(DecisionProgram kind) {
  using enum DecisionProgram;
  Assembler code;
  if (kind == ZeroCounter) {
    code.emit(Opcode::Write, 0, 0, code.parameter(kCounterWord));
    return code.finish();
  }
  Scalar jumps = 1;
  if (kind == IfTripsLeft || kind == IfTripsLeftAndClear) {
    const Scalar counter = code.parameter(kCounterWord);
    const Scalar trips = read(code, Space::Control, Format::I64, counter);
    code.emit(Opcode::Write, code.in_register(code.add(trips, 1)), 0, counter);
    jumps = code.sub(code.parameter(kMostTrips), trips);
  }
  if (kind != IfTripsLeft) {
    const Scalar flag = read(code, Space::Dram, Format::Bool, code.parameter(kFlagAddress));
    jumps = kind == IfSet ? flag : code.mul(jumps, code.sub(1, flag));
  }
  code.emit(Opcode::Write, code.in_register(jumps), 0, code.parameter(kBranchWord));
  return code.finish();
}

double gather_program_ns(const Target& target, int64_t indices) {
  constexpr int64_t kInstructionsPerIndex = 10;
  return startup_ns(target, CommandKind::GeneralCompute) +
         control_ns(target, {.instructions = kInstructionsPerIndex * (indices + 1), .reads = indices});
}

}  // namespace tilecast
