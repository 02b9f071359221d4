// Stage 9: puts addresses into the commands, and commands, programs and packed weights into one executable.
#pragma once

#include "compiler/ir/allocation.h"
#include "compiler/ir/schedule.h"

namespace tilecast {

// An entry of one block, without its name.
Entry generate_entry(MemoryPlan plan, const Schedule& schedule, int64_t compulsory_bytes, const Target& target);

// Completes an executable that has its target and its entries.
Executable link(Executable executable, DramImage image);

}  // namespace tilecast
