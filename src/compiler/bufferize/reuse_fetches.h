// Lets weights that are used again, as a recurrent layer's are at each step, stay in the scratchpads in between.
#pragma once

#include "compiler/ir/command_list.h"

namespace tilecast {

// `eagerness` scales the room that they may take.
void reuse_fetches(CommandList& list, const Target& target, double eagerness);

}  // namespace tilecast
