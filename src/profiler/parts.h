// Times calls of several executables. Those of one executable may overlap, but a call of another waits for them all.
#pragma once

#include <span>
#include <vector>

#include "profiler/summary.h"
#include "simulator/timing.h"

namespace tilecast::profiler {

// Calls of one executable that follow one another.
struct Stretch {
  const Executable* executable = nullptr;
  std::vector<const RecordedCall*> calls;
};

// All the calls of one executable, on the clock that every part shares.
struct Part {
  const Executable* executable = nullptr;
  Timeline timeline;
  std::vector<int32_t> call_numbers;  // of the timeline's calls, among those of all parts
};

std::vector<Part> time_stretches(std::span<const Stretch> stretches, int64_t in_flight);

// Per call, over the calls of all parts.
Summary summarise(std::span<const Part> parts);

}  // namespace tilecast::profiler
