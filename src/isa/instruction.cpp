#include "isa/instruction.h"

#include <fmt/ranges.h>

#include <array>
#include <bit>
#include <cstring>

#include "isa/command.h"
#include "isa/tile_op.h"
#include "support/error.h"

namespace tilecast {
namespace {

static_assert(std::endian::native == std::endian::little && sizeof(Instruction) == kInstructionBytes,
              "an Instruction in memory is its encoding");

// What a field of a word holds.
enum class Role : uint8_t { Zero, Scalar, Tile, Axis, Rank, Format, Units, Number, Index, Label, Space, Flags };

struct Form {
  std::string_view name;
  std::array<Role, 4> roles;  // of a, b, c and the immediate
  std::string_view operands;  // a pattern for the disassembler
};

constexpr auto kForms = [] {
  using enum Role;
  const auto scalar = [](std::string_view name) {
    return Form{name, {Scalar, Scalar, Scalar, Number}, "{a}, {b}, {v}"};
  };
  const auto branch = [](std::string_view name) { return Form{name, {Scalar, Scalar, Zero, Label}, "{a}, {b}, {i}"}; };
  return std::to_array<Form>({
      {"halt", {}, ""},
      {"parameter", {Scalar, Zero, Scalar, Index}, "{a}, {v}"},
      scalar("add"),
      scalar("sub"),
      scalar("mul"),
      scalar("div"),
      scalar("rem"),
      scalar("min"),
      scalar("max"),
      scalar("shl"),
      branch("beq"),
      branch("bne"),
      branch("blt"),
      branch("bge"),
      {"shape", {Rank}, "{a}"},
      {"extent", {Axis, Zero, Scalar, Number}, "{a}, {v}"},
      {"window", {Axis, Scalar, Scalar}, "{a}, {b}, {c}"},
      {"tile", {Tile, Format, Scalar, Number}, "{a}, {b}, {v}"},
      {"splat", {Tile, Format, Scalar, Number}, "{a}, {b}, {v}"},
      {"address", {Tile, Zero, Scalar, Number}, "{a}, {v}"},
      {"stride", {Tile, Axis, Scalar, Number}, "{a}, {b}, {v}"},
      {"load", {Tile, Tile, Tile}, "{a}, {b}, {c}"},
      {"store", {Tile, Tile}, "{a}, {b}"},
      {"mac", {Tile, Tile, Tile, Flags}, "{i}"},
      {"map", {Tile, Tile, Tile, Flags}, "{i}"},
      {"reduce", {Tile, Tile, Tile, Flags}, "{i}"},
      {"wait", {Units}, "{a}"},
      {"read", {Scalar, Scalar, Format, Space}, "{a}, {c}, {i}[{b}]"},
      {"write", {Scalar, Zero, Scalar, Number}, "{a}, control[{v}]"},
      {"check", {Scalar, Scalar, Scalar}, "{a}, {b}, {c}"},
      {"launch", {Scalar}, "{a}"},
  });
}();
static_assert(kForms.size() == kOpcodeCount);

bool valid_flags(int32_t bits) {
  const TileFlags flags = TileFlags::unpack(bits);
  return flags.pack() == bits && flags.arithmetic < kArithmetic.size() && flags.third < kTileRegisters;
}

bool in_range(Role role, int32_t field, size_t program_size) {
  switch (role) {
    case Role::Zero:
      return field == 0;
    case Role::Tile:
      return field < kTileRegisters;
    case Role::Axis:
      return field < kMaxAxes;
    case Role::Rank:
      return field <= kMaxAxes;
    case Role::Format:
      return field < kFormatCount;
    case Role::Units:
      return field < 1 << kUnitCount;
    case Role::Index:
      return field >= 0;
    case Role::Label:
      return field >= 0 && static_cast<size_t>(field) < program_size;
    case Role::Space:
      return field >= 0 && field <= static_cast<int>(Space::Control);
    case Role::Flags:
      return valid_flags(field);
    default:
      return true;
  }
}

// Empty if the word is valid.
std::string fault_of(const Instruction& word, size_t program_size) {
  const auto opcode = static_cast<size_t>(word.opcode);
  if (opcode >= kForms.size()) return fmt::format("unknown opcode {}", opcode);
  constexpr std::array kFieldNames = {"a", "b", "c", "immediate"};
  const std::array<int32_t, 4> fields = {word.a, word.b, word.c, word.immediate};
  for (size_t at = 0; at < fields.size(); ++at) {
    if (in_range(kForms[opcode].roles[at], fields[at], program_size)) continue;
    return fmt::format("field {} of {} cannot be {}", kFieldNames[at], kForms[opcode].name, fields[at]);
  }
  return {};
}

std::string units_text(int mask) {
  constexpr std::array<std::string_view, kUnitCount> kNames = {"load_store", "tensor", "vector"};
  std::vector<std::string_view> names;
  for (int unit = 0; unit < kUnitCount; ++unit) {
    if ((mask >> unit & 1) != 0) names.push_back(kNames[unit]);
  }
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

std::string computation_text(const Instruction& word) {
  const TileFlags flags = TileFlags::unpack(word.immediate);
  const ArithmeticInfo& arithmetic = kArithmetic[flags.arithmetic];
  const std::array sources = {word.b, word.c, flags.third};
  const int count = word.opcode == Opcode::Map                    ? arithmetic.sources
                    : word.opcode == Opcode::Mac || flags.product ? 2
                                                                  : 1;
  return fmt::format("t{}, {}(t{}){}", word.a, word.opcode == Opcode::Mac ? "dot" : arithmetic.name,
                     fmt::join(std::span(sources).first(count), ", t"), flags.accumulate ? ", accumulate" : "");
}

std::string field_text(Role role, int32_t field, const Instruction& word) {
  switch (role) {
    case Role::Scalar:
      return fmt::format("r{}", field);
    case Role::Tile:
      return fmt::format("t{}", field);
    case Role::Axis:
      return fmt::format("axis {}", field);
    case Role::Label:
      return fmt::format("@{}", field);
    case Role::Format:
      return std::string(name_of(static_cast<Format>(field)));
    case Role::Space:
      return std::string(name_of(static_cast<Space>(field)));
    case Role::Units:
      return units_text(field);
    case Role::Flags:
      return computation_text(word);
    default:
      return fmt::to_string(field);
  }
}

std::string value_text(const Instruction& word) {
  if (word.c == 0) return fmt::to_string(word.immediate);
  return word.immediate == 0 ? fmt::format("r{}", word.c) : fmt::format("r{}{:+}", word.c, word.immediate);
}

std::string instruction_text(const Instruction& word) {
  const Form& form = kForms[static_cast<size_t>(word.opcode)];
  if (form.operands.empty()) return std::string(form.name);
  const auto field = [&](size_t at, int32_t value) { return field_text(form.roles[at], value, word); };
  return fmt::format("{:<10}", form.name) +
         fmt::format(fmt::runtime(form.operands), fmt::arg("a", field(0, word.a)), fmt::arg("b", field(1, word.b)),
                     fmt::arg("c", field(2, word.c)), fmt::arg("i", field(3, word.immediate)),
                     fmt::arg("v", value_text(word)));
}

}  // namespace

std::vector<std::byte> encode(std::span<const Instruction> program) {
  const std::span<const std::byte> words = std::as_bytes(program);
  return {words.begin(), words.end()};
}

Program decode_program(std::span<const std::byte> words) {
  if (words.empty() || words.size() % kInstructionBytes != 0) {
    fail(ErrorKind::File, "a program is one or more words of {} bytes, not {} bytes", kInstructionBytes, words.size());
  }
  Program program(words.size() / kInstructionBytes);
  std::memcpy(program.data(), words.data(), words.size());
  for (size_t at = 0; at < program.size(); ++at) {
    const std::string fault = fault_of(program[at], program.size());
    if (!fault.empty()) fail(ErrorKind::File, "instruction {}: {}", at, fault);
  }
  const Instruction& last = program.back();
  if (last.opcode != Opcode::Halt && (last.opcode != Opcode::BranchEqual || last.a != last.b)) {
    fail(ErrorKind::File, "the program could run past its end: the last instruction must halt or always branch");
  }
  return program;
}

std::string disassemble(std::span<const Instruction> program) {
  std::string text;
  for (size_t at = 0; at < program.size(); ++at) {
    const std::string fault = fault_of(program[at], program.size());
    text += fmt::format("{:>5}  {}\n", at, fault.empty() ? instruction_text(program[at]) : "invalid: " + fault);
  }
  return text;
}

}  // namespace tilecast
