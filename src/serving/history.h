// A simulation over time, in equal bins. Each figure is a bin's mean, for all replicas together.
#pragma once

#include <cstdint>
#include <vector>

#include "serving/simulation.h"

namespace tilecast::serving {

struct History {
  double bin_s = 0;
  std::vector<double> waiting;
  std::vector<double> running;
  std::vector<double> cache_used;  // as a share
  std::vector<double> prompt_tokens_per_s;
  std::vector<double> new_tokens_per_s;
};

History history_of(const Simulation& simulation, int64_t bins);

}  // namespace tilecast::serving
