// Joins constants that lie apart in memory, such as a checkpoint's experts, into one.
#pragma once

#include <span>

#include "graph/constant.h"

namespace tilecast {

// The parts, of one shape, along a new first axis. They are borrowed if they have one format and layout, else copied.
Constant stacked(std::span<const Constant> parts);

// The constant at one index of its first axis, without that axis.
Constant part_at(const Constant& constant, int64_t index);

}  // namespace tilecast
