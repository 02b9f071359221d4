// The instruction set of the Neural Engines and the General Compute Engine. docs/instruction-set.md is the manual.
//
// A word is 64 bits: an opcode, three 8-bit fields a, b and c, and a signed 32-bit immediate. Below, r[x] is a 64-bit
// scalar register (r[0] is always 0), t[x] is a tile register, and `value` is r[c] + immediate. Registers start at 0.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tilecast {

inline constexpr int kScalarRegisters = 256;
inline constexpr int kTileRegisters = 64;
inline constexpr int64_t kInstructionBytes = 8;

// Executables store these numbers: add at the end only.
enum class Opcode : uint8_t {
  Halt,       // waits for every unit, then ends the program
  Parameter,  // r[a] = parameters[value]
  Add,        // r[a] = r[b] + value, wrapping; likewise the next seven. Div and Rem truncate, and trap on 0
  Sub,
  Mul,
  Div,
  Rem,
  Min,
  Max,
  ShiftLeft,
  BranchEqual,  // if r[a] == r[b], go to the instruction numbered `immediate`; likewise the next three
  BranchNotEqual,
  BranchLess,
  BranchGreaterEqual,

  // Neural Engines only.
  Shape,    // the index space has a axes, each of extent 1 and without a window
  Extent,   // axis a has extent `value`
  Window,   // the next loads read axis a from r[b] up to r[c], clamped to its extent, and fill the rest
  Tile,     // t[a] has format b, address `value` and strides of 0
  Splat,    // t[a] is an immediate of format b, with the bits of `value`
  Address,  // t[a] has address `value`
  Stride,   // t[a] has stride `value` along axis b
  Load,     // t[a] = t[b], filled with t[c]
  Store,    // t[a] = t[b]
  Mac,      // t[a] = t[b] x t[c]; the immediate holds TileFlags, as in the next two
  Map,      // t[a] = arithmetic(t[b], t[c], t[third]), as many as it takes
  Reduce,   // t[a] = the fold of t[b], or of t[b] * t[c]
  Wait,     // until the units in the mask a (bit 0 is Unit::LoadStore) have finished all that they were given

  // General Compute Engine only.
  Read,    // r[a] = the integer of format c at address r[b] of this chiplet's Space numbered `immediate`
  Write,   // the control word at byte address `value` = r[a]
  Check,   // traps, as an index out of range, unless r[b] <= r[a] < r[c]
  Launch,  // takes as long as launching r[a] kernels does
};
inline constexpr int kOpcodeCount = static_cast<int>(Opcode::Launch) + 1;

struct Instruction {
  Opcode opcode = Opcode::Halt;
  uint8_t a = 0;
  uint8_t b = 0;
  uint8_t c = 0;
  int32_t immediate = 0;

  bool operator==(const Instruction&) const = default;
};
using Program = std::vector<Instruction>;

// The immediate of Mac, Map and Reduce.
struct TileFlags {
  uint8_t arithmetic = 0;
  uint8_t third = 0;
  bool accumulate = false;
  bool product = false;  // Reduce has two sources

  int32_t pack() const { return arithmetic | third << 8 | (accumulate ? 1 << 16 : 0) | (product ? 1 << 17 : 0); }
  static TileFlags unpack(int32_t bits) {
    return {static_cast<uint8_t>(bits), static_cast<uint8_t>(bits >> 8), (bits >> 16 & 1) != 0, (bits >> 17 & 1) != 0};
  }
};

// Little-endian words, with the fields in the order above.
std::vector<std::byte> encode(std::span<const Instruction> program);
// Refuses (ErrorKind::File) any field out of range, and a program that could run past its end.
Program decode_program(std::span<const std::byte> words);
std::string disassemble(std::span<const Instruction> program);

}  // namespace tilecast
