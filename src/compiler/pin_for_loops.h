// Keeps in SRAM, from one trip of a loop to the next, its body's weights and the variables that it uses.
//
// A *pinned* buffer lies at the top of its memory, and the blocks that run while it is needed make do with the rest.
#pragma once

#include <span>

#include "compiler/flow/flow.h"
#include "compiler/ir/allocation.h"

namespace tilecast {

// `plans` has one for each graph of each flow. The fetches of pinned weights move to their list's `ahead`.
void pin_for_loops(std::span<const Flow> flows, std::span<MemoryPlan> plans, const Target& target);

}  // namespace tilecast
