// What a simulation says in figures, as JSON. docs/serving.md explains each.
#pragma once

#include <map>
#include <string>

#include "serving/simulation.h"

namespace tilecast::serving {

// "ttft", "tpot" or "e2el" -> the most milliseconds that a good request may take.
using Goals = std::map<std::string, double>;

std::string summary_json(const Simulation& simulation, const Goals& goals);
// For a report: each latency by percentile, and the queue, the batch and the cache over time.
std::string curves_json(const Simulation& simulation);

}  // namespace tilecast::serving
