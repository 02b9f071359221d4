// Stage 9: puts addresses into the commands, and commands, programs and packed weights into one executable.
#pragma once

#include "compiler/ir/allocation.h"
#include "compiler/ir/schedule.h"

namespace tilecast {

// An entry of one block, without its name, and with a second if the plan fetches anything ahead of a loop. It takes the
// commands out of the plan's tasks.
Entry generate_entry(MemoryPlan& plan, const Schedule& schedule, int64_t compulsory_bytes, const Target& target);

// The same for a plan that repeats the `original`, of which `entry` was generated.
Entry repeat_entry(const MemoryPlan& plan, const MemoryPlan& original, const Schedule& schedule, const Entry& entry);

// Completes an executable that has its target and its entries.
Executable link(Executable executable, DramImage image);

}  // namespace tilecast
