// Stage 6: gives every buffer its address.
#pragma once

#include "compiler/ir/allocation.h"

namespace tilecast {

Allocation allocate(const CommandList& list, const Target& target);

}  // namespace tilecast
