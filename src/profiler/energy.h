// Energy is the timed commands' activities at the target's figures, plus the power that flows whatever they do.
#pragma once

#include <vector>

#include "profiler/summary.h"
#include "simulator/timing.h"

namespace tilecast::profiler {

// Fills in `energy`, and each layer's part of it. Needs the layers and their commands' own energy.
void summarise_energy(const Executable& executable, const Timeline& timeline, Summary& summary);

// In watts. A change's `chiplet` is a device.
std::vector<LevelChange> trace_power(const Executable& executable, const Timeline& timeline);

}  // namespace tilecast::profiler
