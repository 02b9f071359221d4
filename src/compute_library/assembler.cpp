#include "compute_library/assembler.h"

#include <algorithm>
#include <array>
#include <utility>

#include "isa/tile_op.h"
#include "support/error.h"

namespace tilecast {
namespace {

constexpr int32_t kStart = -1;  // in place of a label

bool is_branch(Opcode opcode) { return opcode >= Opcode::BranchEqual && opcode <= Opcode::BranchGreaterEqual; }

Opcode opposite(Opcode branch) {
  if (branch == Opcode::BranchEqual) return Opcode::BranchNotEqual;
  if (branch == Opcode::BranchNotEqual) return Opcode::BranchEqual;
  return branch == Opcode::BranchLess ? Opcode::BranchGreaterEqual : Opcode::BranchLess;
}

bool is_known(const Condition& condition) { return condition.left.known() && condition.right.known(); }

bool is_known_false(const Condition& condition) {
  if (!is_known(condition)) return false;
  if (condition.holds == Opcode::BranchEqual) return condition.left.constant != condition.right.constant;
  if (condition.holds == Opcode::BranchNotEqual) return condition.left.constant == condition.right.constant;
  return (condition.left.constant < condition.right.constant) != (condition.holds == Opcode::BranchLess);
}

}  // namespace

Assembler Assembler::around(const Program& program) {
  std::array<bool, kScalarRegisters> is_named{true};
  for (const Instruction& word : program) is_named[word.a] = is_named[word.b] = is_named[word.c] = true;
  Assembler code;
  code.lowest_temporary_ = 0;
  for (int first = 0, end = 0; end <= kScalarRegisters; ++end) {
    if (end < kScalarRegisters && !is_named[end]) continue;
    if (end - first > code.lowest_temporary_ - code.next_lasting_) {
      code.next_lasting_ = first;
      code.lowest_temporary_ = end;
    }
    first = end + 1;
  }
  code.next_temporary_ = code.lowest_temporary_ - 1;
  return code;
}

Scalar Assembler::add(Scalar left, Scalar right) {
  const int64_t constant = left.constant + right.constant;
  if (left.known() || right.known()) return {constant, std::max(left.reg, right.reg)};
  return binary(Opcode::Add, {0, left.reg}, {constant, right.reg});
}

Scalar Assembler::sub(Scalar left, Scalar right) {
  if (right.known()) return add(left, -right.constant);
  return binary(Opcode::Sub, {0, left.reg}, {right.constant - left.constant, right.reg});
}

Scalar Assembler::mul(Scalar left, Scalar right) {
  if (left.known() || (left.constant != 0 && !right.known())) std::swap(left, right);
  if (left.known() || right.is(0)) return left.constant * right.constant;
  return right.is(1) ? left : binary(Opcode::Mul, left, right);
}

Scalar Assembler::div(Scalar left, Scalar right) {
  if (left.known() && right.known()) return left.constant / right.constant;
  return right.is(1) ? left : binary(Opcode::Div, left, right);
}

Scalar Assembler::rem(Scalar left, Scalar right) {
  if (left.known() && right.known()) return left.constant % right.constant;
  return right.is(1) ? 0 : binary(Opcode::Rem, left, right);
}

Scalar Assembler::min(Scalar left, Scalar right) {
  if (left.known() && right.known()) return std::min(left.constant, right.constant);
  return binary(Opcode::Min, left, right);
}

Scalar Assembler::binary(Opcode opcode, Scalar left, Scalar right) {
  const uint8_t source = in_register(left);
  const uint8_t result = new_register();
  emit(opcode, result, source, right);
  return {0, result};
}

Scalar Assembler::parameter(Scalar index) {
  uint8_t result = 0;
  in_prologue([&] {
    result = new_register();
    emit(Opcode::Parameter, result, 0, index);
  });
  return {0, result};
}

Scalar Assembler::parameter_at(Scalar index) {
  const uint8_t result = new_register();
  emit(Opcode::Parameter, result, 0, index);
  return {0, result};
}

uint8_t Assembler::new_register() {
  const int reg = emitting_prologue_ ? next_lasting_++ : next_temporary_--;
  lowest_temporary_ = std::min(lowest_temporary_, next_temporary_ + 1);
  ensure(next_lasting_ <= lowest_temporary_, "a program needs more than {} registers", kScalarRegisters);
  return static_cast<uint8_t>(reg);
}

uint8_t Assembler::in_register(Scalar value) {
  if (value.constant == 0) return value.reg;
  const uint8_t result = new_register();
  emit(Opcode::Add, result, 0, value);
  return result;
}

void Assembler::emit(Instruction instruction) { (emitting_prologue_ ? prologue_ : main_).push_back(instruction); }

void Assembler::emit(Opcode opcode, uint8_t a, uint8_t b, Scalar value) {
  const auto low = static_cast<int32_t>(value.constant);
  if (low != value.constant) {
    const auto high = static_cast<int32_t>((static_cast<uint64_t>(value.constant) - static_cast<uint64_t>(low)) >> 32);
    value = add(binary(Opcode::ShiftLeft, high, 32), {0, value.reg});
  }
  emit({opcode, a, b, value.reg, low});
}

size_t Assembler::branch(Opcode opcode, Scalar left, Scalar right) {
  const uint8_t a = in_register({left.known() ? left.constant - right.constant : 0, left.reg});
  const uint8_t b = in_register({left.known() ? 0 : right.constant - left.constant, right.reg});
  emit({.opcode = opcode, .a = a, .b = b});
  return main_.size() - 1;
}

void Assembler::land(size_t branch) { main_[branch].immediate = static_cast<int32_t>(main_.size()); }

void Assembler::when(std::initializer_list<Condition> conditions, const Code& then, const Code& otherwise) {
  if (std::ranges::any_of(conditions, is_known_false)) {
    if (otherwise) scoped(otherwise);
    return;
  }
  std::vector<size_t> failures;
  scoped([&] {
    for (const Condition& condition : conditions) {
      if (!is_known(condition)) failures.push_back(branch(opposite(condition.holds), condition.left, condition.right));
    }
    then();
  });
  if (failures.empty()) return;
  const size_t skip = otherwise ? branch(Opcode::BranchEqual, 0, 0) : 0;
  for (size_t failure : failures) land(failure);
  if (!otherwise) return;
  scoped(otherwise);
  land(skip);
}

void Assembler::repeat(Scalar count, const std::function<void(Scalar)>& body) {
  const uint8_t end = in_register(count);
  const uint8_t index = new_register();
  emit(Opcode::Add, index, 0, 0);
  const auto top = static_cast<int32_t>(main_.size());
  scoped([&] { body({0, index}); });
  emit(Opcode::Add, index, index, 1);
  emit({.opcode = Opcode::BranchLess, .a = index, .b = end, .immediate = top});
}

void Assembler::restart_if(const Condition& condition) {
  const size_t at = branch(condition.holds, condition.left, condition.right);
  main_[at].immediate = kStart;
}

void Assembler::scoped(const Code& code) {
  const int saved = next_temporary_;
  code();
  next_temporary_ = saved;
}

void Assembler::in_prologue(const Code& code) {
  const bool saved = std::exchange(emitting_prologue_, true);
  code();
  emitting_prologue_ = saved;
}

void Assembler::include(const Program& program, const std::vector<Scalar>& parameters) {
  const auto start = static_cast<int32_t>(main_.size());
  for (Instruction word : program) {
    if (is_branch(word.opcode)) word.immediate += start;
    if (word.opcode == Opcode::Halt) word = {.opcode = Opcode::Wait, .a = (1 << kUnitCount) - 1};
    if (word.opcode == Opcode::Parameter) {
      const Scalar value = parameters.at(word.immediate);
      word = {Opcode::Add, word.a, 0, value.reg, static_cast<int32_t>(value.constant)};
    }
    main_.push_back(word);
  }
}

Program Assembler::finish() {
  Program program = prologue_;
  for (Instruction instruction : main_) {
    if (is_branch(instruction.opcode)) {
      instruction.immediate =
          instruction.immediate == kStart ? 0 : instruction.immediate + static_cast<int32_t>(prologue_.size());
    }
    program.push_back(instruction);
  }
  program.push_back({.opcode = Opcode::Halt});
  return program;
}

}  // namespace tilecast
