// Lets fetched buffers begin early, and outgoing ones end late, as far as SRAM allows. A command waits only for the
// earlier users of its addresses, so a longer lifetime is all that it takes for a transfer to overlap other pieces.
#pragma once

#include "compiler/ir/command_list.h"

namespace tilecast {

void prefetch(CommandList& list, const Target& target, double eagerness);

}  // namespace tilecast
