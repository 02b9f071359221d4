// Stores weights that the engines share out by columns with each share in one piece. The chip takes the same time for
// either layout, but the host that simulates it reads this one faster.
#pragma once

#include "compiler/ir/command_list.h"

namespace tilecast {

// Only for a list whose weights no other reads.
void block_weights(CommandList& list, const Target& target);

}  // namespace tilecast
