// When calls return from one replica, given each one's times alone. It stands in for timing them together.
//
// Calls take the stages in order, and at most as many are in flight as there are stages. Any one unit of time will do.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

namespace tilecast::serving {

class StageFlow {
 public:
  explicit StageFlow(size_t stages) : free_(stages), returns_(stages) {}

  // The soonest that another call can be made.
  double next_start() const { return returns_[calls_ % returns_.size()]; }

  // Makes a call at `start` or else as soon as it can, and gives when it returns. What its `latency` has beyond its
  // times in the stages holds none of them.
  double pass(double start, double latency, std::span<const double> stage_times) {
    double now = std::max(start, next_start());
    for (size_t stage = 0; stage < free_.size(); ++stage) {
      now = free_[stage] = std::max(now, free_[stage]) + stage_times[stage];
      latency -= stage_times[stage];
    }
    return returns_[calls_++ % returns_.size()] = now + latency;
  }

 private:
  std::vector<double> free_;     // when each stage is
  std::vector<double> returns_;  // of the last calls
  size_t calls_ = 0;
};

}  // namespace tilecast::serving
