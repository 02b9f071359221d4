// Builds programs from scalar expressions and structured control flow, folding whatever is known at compile time.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <vector>

#include "isa/instruction.h"

namespace tilecast {

// A register plus a constant, which is also what most instructions take as their last operand.
struct Scalar {
  int64_t constant = 0;
  uint8_t reg = 0;

  Scalar(int64_t value = 0, uint8_t base = 0) : constant(value), reg(base) {}
  bool known() const { return reg == 0; }
  bool is(int64_t value) const { return known() && constant == value; }
};

struct Condition {
  Opcode holds;  // the branch that is taken when it does
  Scalar left;
  Scalar right;
};
inline Condition is_equal(Scalar left, Scalar right) { return {Opcode::BranchEqual, left, right}; }
inline Condition is_less(Scalar left, Scalar right) { return {Opcode::BranchLess, left, right}; }
inline Condition is_at_least(Scalar left, Scalar right) { return {Opcode::BranchGreaterEqual, left, right}; }

class Assembler {
 public:
  using Code = std::function<void()>;

  // An assembler that leaves a program's registers alone, and so can `include` it.
  static Assembler around(const Program& program);

  Scalar add(Scalar left, Scalar right);
  Scalar sub(Scalar left, Scalar right);
  Scalar mul(Scalar left, Scalar right);
  Scalar div(Scalar left, Scalar right);
  Scalar rem(Scalar left, Scalar right);
  Scalar min(Scalar left, Scalar right);

  // Loaded in the prologue.
  Scalar parameter(Scalar index);
  // Loaded here.
  Scalar parameter_at(Scalar index);
  uint8_t new_register();
  uint8_t in_register(Scalar value);

  void emit(Instruction instruction);
  void emit(Opcode opcode, uint8_t a, uint8_t b, Scalar value);

  // Runs `then` if all the conditions hold.
  void when(std::initializer_list<Condition> conditions, const Code& then, const Code& otherwise = {});
  // The count is at least 1.
  void repeat(Scalar count, const std::function<void(Scalar)>& body);
  // Goes back to the start of the prologue if the condition holds. Registers keep their values.
  void restart_if(const Condition& condition);
  // Registers taken inside are free again afterwards.
  void scoped(const Code& code);
  // The code runs once, before everything else, and keeps its registers. It cannot branch.
  void in_prologue(const Code& code);
  // Runs a whole engine program, and waits for it. It gets these values in place of its parameters.
  void include(const Program& program, const std::vector<Scalar>& parameters);

  Program finish();

 private:
  Scalar binary(Opcode opcode, Scalar left, Scalar right);
  size_t branch(Opcode opcode, Scalar left, Scalar right);
  void land(size_t branch);

  Program prologue_;
  Program main_;
  bool emitting_prologue_ = false;
  int next_lasting_ = 1;
  int next_temporary_ = kScalarRegisters - 1;
  int lowest_temporary_ = kScalarRegisters;
};

}  // namespace tilecast
