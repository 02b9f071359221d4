// Turns a flow's compiled graphs and its decisions into the blocks of one entry.
#pragma once

#include <span>
#include <vector>

#include "compiler/flow/flow.h"
#include "compiler/ir/allocation.h"
#include "executable/executable.h"

namespace tilecast {

// The General Compute Engine programs of the flows' decisions. They must be the executable's first.
std::vector<Program> decision_programs(std::span<const Flow> flows);

// One entry for each flow. `parts` has an entry of one block for each graph of each flow, on the first stage's devices,
// and `hand_overs` one for each of those steps.
std::vector<Entry> join_steps(std::span<const Flow> flows, std::span<Entry> parts, std::span<Entry> hand_overs,
                              const DramImage& dram, const Target& target, const Mesh& mesh);

}  // namespace tilecast
