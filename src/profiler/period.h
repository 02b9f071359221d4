// Stretches of simulated time.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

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

// The same time, as periods in order that do not touch.
inline std::vector<Period> merged(std::vector<Period> periods) {
  std::ranges::sort(periods, {}, &Period::start_ns);
  size_t kept = 0;
  for (const Period& period : periods) {
    if (kept > 0 && period.start_ns <= periods[kept - 1].end_ns) {
      periods[kept - 1].end_ns = std::max(periods[kept - 1].end_ns, period.end_ns);
    } else {
      periods[kept++] = period;
    }
  }
  periods.resize(kept);
  return periods;
}

inline double total_ns(const std::vector<Period>& periods) {
  double total_ns = 0;
  for (const Period& period : periods) total_ns += period.length_ns();
  return total_ns;
}

}  // namespace tilecast::profiler
