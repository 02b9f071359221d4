// Turns a flow's compiled graphs and its decisions into the blocks of one entry.
#pragma once

#include <span>
#include <vector>

#include "compiler/flow/flow.h"
#include "executable/executable.h"
#include "graph/control_flow.h"

namespace tilecast {

// The end of control memory holds the word that a branch reads, and the loops' counters.
inline constexpr int64_t kFlowControlBytes = 8 * (kMaxFlowNesting + 1);

// The General Compute Engine programs of decisions. They must be the executable's first.
std::vector<Program> decision_programs();

// `parts` has an entry of one block for each of the flow's graphs.
Entry join_steps(const Flow& flow, std::span<Entry> parts, const Target& target);

}  // namespace tilecast
