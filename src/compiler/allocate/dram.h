// Lays out each chiplet's DRAM for all the graphs of an executable, which share programs, weights and state.
#pragma once

#include <span>
#include <vector>

#include "compiler/ir/allocation.h"

namespace tilecast {

// Makes the plans' DRAM addresses and program numbers final. The `first` programs keep their numbers.
DramImage lay_out_dram(std::span<MemoryPlan> plans, std::vector<Program> first);

}  // namespace tilecast
