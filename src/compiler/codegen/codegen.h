// Stage 9: puts addresses into the commands, and commands, programs and packed weights into one executable.
#pragma once

#include <span>

#include "compiler/ir/allocation.h"
#include "compiler/ir/schedule.h"

namespace tilecast {

// One of the plans as an entry of one block, without its name.
Entry generate_entry(std::span<const MemoryPlan> plans, size_t plan, const Schedule& schedule, int64_t compulsory_bytes,
                     const Target& target);

// Completes an executable that has its target and its entries.
Executable link(Executable executable, DramImage image);

}  // namespace tilecast
