// Runs the scalar part of a program. Values, timing and the hazard checker all see a program through this.
// A program that breaks a rule of the instruction set or a limit of the target traps with ErrorKind::Run.
#pragma once

#include <cstdint>
#include <span>

#include "isa/command.h"
#include "isa/instruction.h"
#include "isa/tile_op.h"
#include "target/target.h"

namespace tilecast {

// Receives an engine program's work in program order. `cycle` counts the instructions run so far, this one included.
class EngineListener {
 public:
  virtual ~EngineListener() = default;
  // The op is well formed, and all that it touches lies inside the scratchpad and the shared memory.
  virtual void issue(const TileOp& op, int64_t cycle) = 0;
  // Also called for Halt, with every unit.
  virtual void wait(uint8_t unit_mask, int64_t cycle) = 0;
};

void run_engine_program(const Target& target, std::span<const Instruction> program, std::span<const int64_t> parameters,
                        EngineListener& listener);

// What a General Compute Engine program can reach. Implementations check only that the bytes end inside their memory.
class ControlPort {
 public:
  virtual ~ControlPort() = default;
  virtual int64_t read(Space space, int64_t address, Format format) = 0;
  virtual void write(int64_t address, int64_t value) = 0;
  // A Check failed. A run with values throws; a run on assumed data carries on.
  virtual void out_of_range(int64_t value, int64_t begin, int64_t end) = 0;
};

struct ControlWork {
  int64_t instructions = 0;
  int64_t reads = 0;
  int64_t launches = 0;
};

ControlWork run_control_program(std::span<const Instruction> program, std::span<const int64_t> parameters,
                                ControlPort& port);

}  // namespace tilecast
