// Stage 9: puts addresses into the commands, and commands, programs and packed weights into one executable.
#pragma once

#include "compiler/schedule_commands/schedule_commands.h"

namespace tilecast {

// `header` has the target, the devices and the precision.
Executable generate_code(Executable header, CommandList list, const Allocation& allocation, const Schedule& schedule,
                         int64_t compulsory_bytes);

}  // namespace tilecast
