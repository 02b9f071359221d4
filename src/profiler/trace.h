// A timeline as a Perfetto trace, in the layout that docs/traces.md describes.
#pragma once

#include <string>

#include "simulator/timing.h"

namespace tilecast::profiler {

std::string encode_trace(const Executable& executable, const Timeline& timeline);

}  // namespace tilecast::profiler
