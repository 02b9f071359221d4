// What commands are called in the trace.
#pragma once

#include <string>
#include <vector>

#include "profiler/parts.h"

namespace tilecast::profiler {

// Chips of several chiplets have a trace layout of their own.
inline bool has_chiplet_layout(const Target& target) { return target.chiplets > 1; }

const std::string& layer_name(const Executable& executable, const Timeline& timeline, const TimedCommand& command);

// One for each of the timeline's commands; empty for those that were skipped.
std::vector<std::string> command_names(const Part& part);

}  // namespace tilecast::profiler
