// Judges whether a service kept up with its traffic, and what held it back.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "serving/simulation.h"

namespace tilecast::serving {

struct Load {
  // Waits grew through the run, and would go on growing with more of the same traffic.
  bool is_overloaded = false;
  std::optional<double> offered_per_s;  // none if all requests come at once
  // "batch" or "cache" if requests queue for want of those, and "prefill" if they pile up behind other prompts.
  // Otherwise what takes the most time: "prefill", "decode" or "scheduler". "none" if no step ran.
  std::string limit = "none";
  // Shares that add up to 1, of the steps' time and of the time in the queue.
  std::map<std::string, double> time_split;
  std::map<std::string, double> wait_split;
};

Load judge_load(const RunRecord& record);

}  // namespace tilecast::serving
