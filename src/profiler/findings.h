// Why calls take as long as they do. Each finding times the same commands again, on a target with one part made faster.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "profiler/parts.h"

namespace tilecast {

struct Finding {
  std::string cause;   // "Waiting for DRAM"
  std::string change;  // "twice the DRAM rate"
  std::map<std::string, TargetValue> overrides;
  double latency_us = 0;  // with the change
  double gain = 0;        // the fraction of the latency that it saves
  std::string layer;      // the one that gains most; empty if the gain lies outside the layers
};

namespace profiler {

// `summary` is that of the calls on the executables' own targets. The largest gain is first; none is below 1%.
std::vector<Finding> measure_findings(std::span<const Stretch> stretches, const Summary& summary);

}  // namespace profiler
}  // namespace tilecast
