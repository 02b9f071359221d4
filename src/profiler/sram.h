// How much SRAM is in use over time. A byte is in use from the start of the command that writes it to the end of the
// last that reads it. A strided access counts with its gaps, and a run-time length at its largest.
#pragma once

#include <vector>

#include "simulator/timing.h"

namespace tilecast::profiler {

// In bytes, in no order.
struct SramUse {
  std::vector<LevelChange> shared;
  std::vector<LevelChange> scratchpads;
};

SramUse trace_sram_use(const Executable& executable, const Timeline& timeline);

}  // namespace tilecast::profiler
