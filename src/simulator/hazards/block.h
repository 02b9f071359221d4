// Checks one block for races and deadlocks, and sums up what it needs and what it leaves written.
#pragma once

#include <map>
#include <string>

#include "executable/executable.h"
#include "simulator/hazards/byte_set.h"
#include "simulator/hazards/program.h"

namespace tilecast::hazards {

struct Memory {
  Space space = Space::Host;
  int32_t chiplet = 0;
  int32_t engine = 0;
  auto operator<=>(const Memory&) const = default;
};

// "shared bytes [0, 64) of chiplet 1"
std::string place_text(const Memory& memory, Interval bytes);

struct BlockEffect {
  std::map<Memory, std::vector<UnwrittenRead>> inputs;  // read before the block has written them
  std::map<Memory, ByteSet> written;
};

BlockEffect check_block(const Executable& executable, const Entry& entry, const Block& block, ProgramTrace& trace);

}  // namespace tilecast::hazards
