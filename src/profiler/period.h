// Stretches of simulated time.
#pragma once

#include <algorithm>
#include <limits>

#include "simulator/timing.h"

namespace tilecast::profiler {

// Empty until it takes in a command.
struct Period {
  double start_ns = std::numeric_limits<double>::infinity();
  double end_ns = 0;

  bool empty() const { return end_ns < start_ns; }
  double length_ns() const { return empty() ? 0 : end_ns - start_ns; }
  void take_in(const TimedCommand& command) {
    start_ns = std::min(start_ns, command.start_ns);
    end_ns = std::max(end_ns, command.end_ns);
  }
};

}  // namespace tilecast::profiler
