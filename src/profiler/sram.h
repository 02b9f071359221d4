// How much SRAM is in use over time. A byte is in use from the start of the command that writes it to the end of the
// last that reads it. A strided access counts with its gaps, and a run-time length at its largest.
#pragma once

#include <functional>
#include <vector>

#include "simulator/timing.h"

namespace tilecast::profiler {

// In place of an engine's number.
inline constexpr int32_t kSharedMemory = -1;

// Bytes that one command wrote, for as long as they were in use.
struct SramBlock {
  int32_t chiplet = 0;
  int32_t engine = kSharedMemory;
  int64_t address = 0;
  int64_t bytes = 0;
  double start_ns = 0;
  double end_ns = 0;
  const TimedCommand* writer = nullptr;
};

void visit_sram_blocks(const Executable& executable, const Timeline& timeline,
                       const std::function<void(const SramBlock&)>& visit);

// In bytes, in no order.
struct SramUse {
  std::vector<LevelChange> shared;
  std::vector<LevelChange> scratchpads;
};

SramUse trace_sram_use(const Executable& executable, const Timeline& timeline);

}  // namespace tilecast::profiler
