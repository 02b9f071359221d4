#pragma once

#include <string>

#include "serving/simulation.h"

namespace tilecast::serving {

// A Perfetto trace: each replica's steps and counters, and a track for each request.
std::string encode_trace(const Simulation& simulation);

}  // namespace tilecast::serving
