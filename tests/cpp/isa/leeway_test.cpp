#include "isa/leeway.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <random>
#include <vector>

#include "isa/script.h"
#include "support/error.h"

namespace tilecast {
namespace {

using enum Opcode;
using Parameters = std::vector<int64_t>;

// Loads r3 floats from address r1, through a window that starts at r2.
Program loading_program(const Program& before) {
  Program program = {{Parameter, 1, 0, 0, 0}, {Parameter, 2, 0, 0, 1}, {Parameter, 3, 0, 0, 2}, {Add, 4, 0, 0, 99}};
  program.insert(program.end(), before.begin(), before.end());
  program.insert(program.end(), {{Opcode::Shape, 1},
                                 {Extent, 0, 0, 3},
                                 {Window, 0, 2, 4},
                                 {Tile, 0, 0, 1},
                                 {Stride, 0, 0, 0, 4},
                                 {Stride, 1, 0, 0, 4},
                                 {Splat, 2},
                                 {Load, 1, 0, 2},
                                 {Halt}});
  return program;
}

// Nothing if it traps.
std::optional<Script> script_of(const Target& target, const Program& program, const Parameters& parameters,
                                std::vector<Leeway>& leeway) {
  try {
    Script script;
    write_script(target, program, parameters, script, leeway);
    return script;
  } catch (const Error&) {
    return std::nullopt;
  }
}

TEST(Leeway, LetsAnAddressMoveWithinMemoryAndAWindowOutsideItsTile) {
  const Target atom = load_target("atom");
  std::vector<Leeway> leeway;
  ASSERT_TRUE(script_of(atom, loading_program({{Add, 1, 1, 0, 16}}), {100, -3, 8, 7}, leeway));
  EXPECT_EQ(leeway[0].least, -116);
  EXPECT_EQ(leeway[0].most, atom.shared_bytes() - 116 - 32);
  EXPECT_TRUE(leeway[1].allows(-3, 0));
  EXPECT_FALSE(leeway[1].allows(-3, 1));
  EXPECT_FALSE(leeway[2].allows(8, 9));
  EXPECT_TRUE(leeway[3].allows(7, 1000));
}

TEST(Leeway, NeverHidesAnotherScriptOrATrap) {
  const Target atom = load_target("atom");
  std::mt19937 random(1);
  const auto below = [&](uint32_t end) { return static_cast<uint8_t>(random() % end); };
  int allowed = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    Program before;
    for (int32_t at = 4; at < 7; ++at) {
      const auto opcode = static_cast<Opcode>(static_cast<int>(Add) + below(12));
      const bool is_branch = opcode >= BranchEqual;
      before.push_back({opcode, below(6), below(6), below(6), is_branch ? std::min(at + 2, 7) : below(4)});
    }
    const Program program = loading_program(before);
    const Parameters first = {below(20), below(8) - 4, 1 + below(20)};
    std::vector<Leeway> leeway, unused;
    const std::optional<Script> script = script_of(atom, program, first, leeway);
    for (size_t at = 0; script && at < first.size(); ++at) {
      for (const int64_t change : {-25, -3, -1, 1, 5, 200}) {
        Parameters other = first;
        other[at] += change;
        if (!leeway[at].allows(first[at], other[at])) continue;
        ++allowed;
        ASSERT_TRUE(script_of(atom, program, other, unused) == script) << disassemble(program);
      }
    }
  }
  EXPECT_GT(allowed, 1000);
}

}  // namespace
}  // namespace tilecast
