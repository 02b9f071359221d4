// The commands that take variables from one stage of a pipeline to later ones.
//
// A variable lies alike in every stage, so each chiplet sends its part to its counterpart. It travels from the call's
// slot there to its slot here. Neither stage is owned meanwhile, so both can work on other calls.
#pragma once

#include <span>
#include <vector>

#include "compiler/flow/flow.h"
#include "compiler/ir/allocation.h"

namespace tilecast {

// An entry of one block for each such step of each flow. Adds what they need to the slots.
std::vector<Entry> write_hand_overs(std::span<const Flow> flows, const Mesh& mesh, DramImage& dram);

}  // namespace tilecast
