// Stage 9: puts addresses into the commands, and commands, programs and packed weights into one executable.
#pragma once

#include "compiler/allocate/dram.h"
#include "compiler/schedule_commands/schedule_commands.h"

namespace tilecast {

// An entry of one block, without its name and its compulsory bytes.
Entry generate_entry(MemoryPlan plan, const Schedule& schedule, const Target& target);

// Completes an executable that has its target and its entries.
Executable link(Executable executable, DramImage image);

}  // namespace tilecast
