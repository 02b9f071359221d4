// The engines of a command mostly run one program at different addresses. One run shows how far that can go.
//
// A parameter's *leeway* is how much it can be raised or lowered so that only addresses change. With every parameter
// within its leeway, a program issues the same tiles and waits at the same cycles, and does not trap.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "isa/scalar_core.h"

namespace tilecast {

struct Leeway {
  static constexpr int64_t kFar = int64_t{1} << 40;
  int64_t least = -kFar;
  int64_t most = kFar;

  bool allows(int64_t from, int64_t to) const {
    const auto change = static_cast<int64_t>(static_cast<uint64_t>(to) - static_cast<uint64_t>(from));
    return least <= change && change <= most;
  }
};

// As in scalar_core.h, and gives each parameter's leeway.
void run_engine_program(const Target& target, std::span<const Instruction> program, std::span<const int64_t> parameters,
                        EngineListener& listener, std::vector<Leeway>& leeway);

// Follows the values that are one parameter plus something else. Any other use of a parameter leaves it no leeway.
class LeewayFinder {
 public:
  explicit LeewayFinder(size_t parameters) : leeway_(parameters + 1) {}

  std::span<const Leeway> found() const { return std::span(leeway_).subspan(1); }

  // Before the instruction runs.
  void follow(const Instruction& word, int64_t value) {
    const Base b = registers_[word.b];
    const Base c = registers_[word.c];
    switch (word.opcode) {
      case Opcode::Parameter:
        fix(c);
        return set(word.a, value >= 0 && value < std::ssize(found()) ? static_cast<Base>(value + 1) : kNone);
      case Opcode::Add:
        if (b == kNone) return set(word.a, c);
        [[fallthrough]];
      case Opcode::Sub:
        fix(c);
        return set(word.a, b);
      case Opcode::Mul:
      case Opcode::Div:
      case Opcode::Rem:
      case Opcode::Min:
      case Opcode::Max:
      case Opcode::ShiftLeft:
        fix(b);
        fix(c);
        return set(word.a, kNone);
      case Opcode::BranchEqual:
      case Opcode::BranchNotEqual:
      case Opcode::BranchLess:
      case Opcode::BranchGreaterEqual:
        fix(registers_[word.a]);
        return fix(b);
      case Opcode::Shape:
        return windows_.fill({});
      case Opcode::Window:
        if (word.a < kMaxAxes) windows_[word.a] = {b, c};
        return;
      case Opcode::Tile:
      case Opcode::Address:
        tiles_[word.a] = c;
        return;
      case Opcode::Splat:
        tiles_[word.a] = kNone;
        [[fallthrough]];
      case Opcode::Extent:
      case Opcode::Stride:
        return fix(c);
      default:
        return;
    }
  }

  // A tile register's address may change only by so much.
  void limit_address(int tile, Leeway leeway) { limit(tiles_[tile], leeway); }

  // An edge of a load's window can move as long as it stays outside the tile.
  void limit_window(int axis, int64_t begin, int64_t end, int64_t extent) {
    constexpr int64_t kFar = Leeway::kFar;
    limit(windows_[axis].begin, -kFar < begin && begin <= 0 ? Leeway{.most = -begin} : Leeway{0, 0});
    limit(windows_[axis].end, extent <= end && end < kFar ? Leeway{.least = extent - end} : Leeway{0, 0});
  }

 private:
  using Base = uint32_t;  // the parameter that a value counts from, plus 1
  static constexpr Base kNone = 0;
  struct Window {
    Base begin = kNone;
    Base end = kNone;
  };

  void set(uint8_t reg, Base base) { registers_[reg] = reg == 0 ? kNone : base; }
  void fix(Base base) { leeway_[base] = {0, 0}; }
  void limit(Base base, Leeway leeway) {
    leeway_[base] = {std::max(leeway_[base].least, leeway.least), std::min(leeway_[base].most, leeway.most)};
  }

  std::vector<Leeway> leeway_;  // by base
  std::array<Base, kScalarRegisters> registers_{};
  std::array<Base, UINT8_MAX + 1> tiles_{};
  std::array<Window, kMaxAxes> windows_{};
};

}  // namespace tilecast
