// The hazard tests check each claim of docs/executable.md, by an executable that breaks it and a near twin that does
// not.
#pragma once

#include "addresses.h"
#include "error_text.h"
#include "isa/tile_op.h"
#include "simulator/hazards.h"

namespace tilecast {

inline constexpr const char* kRace = "no wait orders the two";
inline constexpr const char* kUnwritten = "before they are written";

// Empty if there is none.
inline std::string hazard_in(const Executable& executable) {
  return error_text(ErrorKind::Hazard, [&] { verify(executable); });
}

// Each command waits for all before it, until a test clears its waits.
struct Case : SmallExecutable {
  static constexpr int64_t kProgramAddress = 4096;
  using SmallExecutable::SmallExecutable;

  std::string hazard() const { return hazard_in(executable); }

  Command& fill(Address to, int64_t bytes = kWord) {
    return move(CommandKind::TaskDma, {weights(to.chiplet), to, bytes}, to.chiplet);
  }
  Command& read(Address from, int64_t bytes = kWord) { return move(CommandKind::TaskDma, {from, slot(1024), bytes}); }
  Command& write_word(int32_t address, int32_t chiplet = 0) {
    return add(CommandKind::GeneralCompute, ControlProgram{add_program({{Opcode::Write, 0, 0, 0, address}})}, chiplet);
  }

  // Loads the program into each launch's engine, and runs it.
  Command& run(const Program& program, const std::vector<EngineWork::Launch>& launches = {{0}}) {
    const int32_t number = add_program(program);
    Segment load{dram(0), scratchpad(kProgramAddress), std::ssize(executable.programs[number]) * kInstructionBytes};
    for (const EngineWork::Launch& launch : launches) load.engines.push_back(launch.engine);
    move(CommandKind::NeuralDma, load);
    return add(CommandKind::Engines, EngineWork{number, kProgramAddress, launches});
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
inline constexpr Instruction kLoad{Opcode::Load, 2, 1};
inline constexpr Instruction kStore{Opcode::Store, 1, 2};
inline constexpr Instruction kSet{Opcode::Map, 2, 0};
inline constexpr Instruction kCopy{Opcode::Map, 3, 2};
inline constexpr Instruction kSquare{Opcode::Mac, 3, 2, 2};
inline constexpr Instruction kWaitForAll{Opcode::Wait, 7};

inline Instruction wait_for(Unit unit) { return {Opcode::Wait, static_cast<uint8_t>(1 << static_cast<int>(unit))}; }

inline Program tile_program(const Program& body) {
  Program program = {{Opcode::Parameter, 1},
                     {Opcode::Splat, 0},
                     {Opcode::Tile, 1, 0, 1},
                     {Opcode::Tile, 2},
                     {Opcode::Tile, 3, 0, 0, 4}};
  program.insert(program.end(), body.begin(), body.end());
  return program;
}

inline std::string hazard_in_program(const Program& body) {
  Case test;
  test.fill(shared());
  test.run(tile_program(body), {{0, {0}}});
  return test.hazard();
}

}  // namespace tilecast
