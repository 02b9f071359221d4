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
  const Scalar address = code.parameter(kLengthAddress);
  const Scalar word = code.parameter(kCountWords);
  const Scalar sum{0, code.new_register()};
  code.repeat(code.parameter(kLengthCount), [&](Scalar) {
    const Scalar length = read(code, length_space, length_format, address);
    const Scalar count = code.min(code.sub(length, code.parameter(kFirstKey)), code.parameter(kMostKeys));
    code.emit(Opcode::Max, count.reg, count.reg, 0);
    code.emit(Opcode::Write, count.reg, 0, word);
    code.emit(Opcode::Add, sum.reg, sum.reg, count);
    code.emit(Opcode::Add, address.reg, address.reg, code.parameter(kLengthStride));
    code.emit(Opcode::Add, word.reg, word.reg, int64_t{sizeof(int64_t)});
  });
  code.emit(Opcode::Write, sum.reg, 0, word);
  return code.finish();
}

// It has no branch on data, so that the words which it touches depend on its parameters alone.
Program page_program(Space table_space, Format table_format) {
  Assembler code;
  const Scalar table = code.parameter(page::kTableAddress);
  const Scalar count_word = code.parameter(page::kCountWords);
  const Scalar word = code.parameter(page::kOffsetWords);
  const Scalar block_rows = code.parameter(page::kBlockRows);
  code.repeat(code.parameter(page::kSequences), [&](Scalar) {
    const Scalar count = read(code, Space::Control, Format::I64, count_word);
    code.repeat(code.parameter(page::kGranules), [&](Scalar granule) {
      const Scalar skipped = code.mul(granule, code.parameter(page::kGranuleRows));
      const Scalar is_live = code.min(code.sub(count, skipped), 1);
      code.emit(Opcode::Max, is_live.reg, is_live.reg, 0);
      const Scalar key = code.add(skipped, code.parameter(page::kFirstKey));
      const Scalar entry = code.add(table, code.mul(code.div(key, block_rows), size_bytes(table_format)));
      const Scalar block = code.mul(read(code, table_space, table_format, entry), is_live);
      code.emit({Opcode::Check, block.reg, 0, code.parameter(page::kBlocks).reg});
      const Scalar row = code.add(code.mul(block, block_rows), code.rem(key, block_rows));
      const Scalar offset = code.mul(code.add(code.mul(row, code.parameter(page::kRowBytes)), 1), is_live);
      code.emit(Opcode::Write, code.in_register(code.sub(offset, 1)), 0, word);
      code.emit(Opcode::Add, word.reg, word.reg, int64_t{sizeof(int64_t)});
    });
    code.emit(Opcode::Add, table.reg, table.reg, code.parameter(page::kTableStride));
    code.emit(Opcode::Add, count_word.reg, count_word.reg, int64_t{sizeof(int64_t)});
  });
  return code.finish();
}

Program launch_program(Space length_space, Format length_format) {
  Assembler code;
  const Scalar address = code.parameter(launch::kLengthAddress);
  code.repeat(code.parameter(launch::kSequences), [&](Scalar) {
    const Scalar length = read(code, length_space, length_format, address);
    code.emit({Opcode::Launch, code.in_register(code.add(code.div(length, code.parameter(launch::kBlockRows)), 1))});
    code.emit(Opcode::Add, address.reg, address.reg, code.parameter(launch::kLengthStride));
  });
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
