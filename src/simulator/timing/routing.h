// Stands in for a model's routers in a run without values.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "simulator/timing.h"

namespace tilecast::timing {

class DrawnRouting {
 public:
  explicit DrawnRouting(const RoutingDraw& draw);

  // How many tokens chose each expert. The answer for a choice stays the same until `forget`.
  const std::vector<int64_t>& sizes(const ControlProgram::Routing& routing);
  void forget() { sizes_.clear(); }
  // Empty if nothing was drawn.
  std::optional<std::string> assumption() const;

 private:
  double uniform();
  std::vector<double> popularities(int64_t experts);

  RoutingDraw draw_;
  std::mt19937_64 random_;
  std::map<int32_t, std::vector<int64_t>> sizes_;  // by choice
  int64_t draws_ = 0;
  int64_t experts_ = 0;
  int64_t chosen_experts_ = 0;
};

}  // namespace tilecast::timing
