// Timed calls as a Perfetto trace, in the layout that docs/traces.md describes.
#pragma once

#include <string>

#include "profiler/parts.h"

namespace tilecast::profiler {

std::string encode_trace(std::span<const Part> parts);

}  // namespace tilecast::profiler
