#include "compute_library/joined_program.h"

#include <algorithm>
#include <cstdint>

#include "isa/tile_op.h"

namespace tilecast {

Program join_programs(std::span<const Tiling* const> parts) {
  int64_t engines = 0;
  for (const Tiling* part : parts) engines = std::max(engines, part->spread.engines);
  Program joined;
  int32_t first_parameter = 0;
  for (const Tiling* part : parts) {
    if (part->spread.engines < engines) {
      const auto end = static_cast<int32_t>(joined.size() + 2 + part->program.size());
      joined.push_back({.opcode = Opcode::Parameter, .a = 1, .immediate = first_parameter});
      joined.push_back({.opcode = Opcode::BranchEqual, .a = 1, .immediate = end});
    }
    ++first_parameter;
    const auto start = static_cast<int32_t>(joined.size());
    for (Instruction word : part->program) {
      if (word.opcode >= Opcode::BranchEqual && word.opcode <= Opcode::BranchGreaterEqual) word.immediate += start;
      if (word.opcode == Opcode::Parameter) word.immediate += first_parameter;
      if (word.opcode == Opcode::Halt) word = {.opcode = Opcode::Wait, .a = (1 << kUnitCount) - 1};
      joined.push_back(word);
    }
    first_parameter += static_cast<int32_t>(part->parameters.size());
  }
  joined.push_back({.opcode = Opcode::Halt});
  return joined;
}

size_t join_launches(std::vector<EngineWork::Launch>& joined, const std::vector<EngineWork::Launch>& part) {
  const size_t before = joined.empty() ? 0 : joined.front().parameters.size();
  while (joined.size() < part.size())
    joined.push_back({static_cast<int32_t>(joined.size()), std::vector<int64_t>(before)});
  for (size_t engine = 0; engine < joined.size(); ++engine) {
    std::vector<int64_t>& parameters = joined[engine].parameters;
    parameters.resize(before + 1 + part.front().parameters.size());
    if (engine >= part.size()) continue;
    parameters[before] = 1;
    std::ranges::copy(part[engine].parameters, parameters.begin() + static_cast<int64_t>(before) + 1);
  }
  return before + 1;
}

}  // namespace tilecast
