// How far a result can be trusted: the uncertain numbers on which it rests, and whether its like was measured.
#pragma once

#include <vector>

#include "profiler/summary.h"
#include "simulator/timing.h"

namespace tilecast::profiler {

// Fills in rests_on and validation. Needs the latency.
void summarise_trust(const Executable& executable, const Timeline& timeline, Summary& summary);

// Leaves those that matter, largest first.
void rank_reliances(double latency_us, std::vector<Reliance>& reliances);

}  // namespace tilecast::profiler
