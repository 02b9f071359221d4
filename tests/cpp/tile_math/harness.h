// Builds tile ops on real memory, and checks run_tile against plain scalar loops on every SIMD target of this machine.
#pragma once

#include <cstddef>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "isa/tile_op.h"

namespace tilecast {

// Calls `body` once per instruction set, with the SIMD loops limited to it.
void on_every_simd_target(const std::function<void()>& body);

// Each operand has a memory of its own, which ends where its footprint does. Memory 0 is the result's.
struct TileCase {
  TileOp op;
  std::vector<std::vector<std::byte>> memories;
  bool in_place = false;  // the first source is the result

  std::vector<std::byte> run() const;
};

// Gives an operand's memory, all zeros. `axes` are those that it varies along, outermost first.
std::vector<std::byte> lay_out(const TileOp& op, TileOperand& operand, const std::vector<int>& axes);

// The same with gaps, reversed and reordered axes, and an odd address here and there. A source may also overlap itself.
std::vector<std::byte> lay_out_oddly(const TileOp& op, TileOperand& operand, std::vector<int> axes, bool is_source,
                                     std::mt19937_64& random);

// Calls `body` with every index of the op's space.
void for_each_index(const TileOp& op, const std::function<void(const Axes&)>& body);
int64_t address_at(const TileOperand& operand, const Axes& index);

// Empty if the SIMD loops agree with the scalar loops on every target, and otherwise the first difference.
// Floats may differ by `tolerance`, relatively, before they are rounded to the result's format.
std::string difference_from_reference(const TileCase& tile, double tolerance = 0);

}  // namespace tilecast
