// DRAM brings the ops' weights one after another, and the engines follow. Some ops hold up the whole call by waiting
// for all of theirs, and would do better in pieces that start on the first.
#pragma once

#include <set>

#include "compiler/split/groups.h"

namespace tilecast {

// Adds the results of a chiplet's such ops.
void find_late_weights(const OpGraph& graph, const ChipletOps& chiplet, ComputeLibrary& library,
                       std::set<TensorId>& results);

}  // namespace tilecast
