// Stage 8: orders each queue, critical path first, then turns dependencies into the fewest waits on counters.
#pragma once

#include "compiler/ir/command_list.h"
#include "compiler/ir/schedule.h"

namespace tilecast {

Schedule schedule_commands(const CommandList& list, const Dependencies& dependencies, const Target& target);

}  // namespace tilecast
