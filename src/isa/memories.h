// Which of a target's memories an address lies in.
#pragma once

#include "isa/command.h"
#include "target/target.h"

namespace tilecast {

// With one level of SRAM, a scratchpad address is that same address of the shared memory.
inline Space memory_of(const Target& target, Space space) {
  return space == Space::Scratchpad && !target.has_scratchpads() ? Space::Shared : space;
}

}  // namespace tilecast
