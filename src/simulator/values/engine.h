// Runs a Neural Engine Clusters command, one engine at a time.
#pragma once

#include <vector>

#include "simulator/values/loans.h"
#include "simulator/values/memories.h"
#include "simulator/values/poller.h"

namespace tilecast::values {

// The command's launches, with the run-time parameters filled in.
std::vector<EngineWork::Launch> resolve_launches(const Memories& memories, int32_t chiplet, const EngineWork& work);

// Traps unless the program is in the engine's scratchpad. Different engines can run at the same time.
void run_engine(const Executable& executable, const Memories& memories, int32_t chiplet, const EngineWork& work,
                const EngineWork::Launch& launch, Loans& loans, Poller& poller);

}  // namespace tilecast::values
