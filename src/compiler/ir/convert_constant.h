// Writes a constant's elements densely in another format, with SIMD.
#pragma once

#include <cstddef>

#include "graph/constant.h"

namespace tilecast {

void convert_constant(const Constant& constant, Format format, std::byte* destination);

}  // namespace tilecast
