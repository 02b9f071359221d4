// What a kernel asks of the engines' units however it is cut, at the prices of isa/cost.h.
#pragma once

#include <cstdint>

#include "compute_library/kernel.h"
#include "target/target.h"

namespace tilecast {

// The elements that an access reaches over these extents, each counted once.
int64_t elements_reached(const Access& access, const Shape& extents);

// The time of a chiplet's busiest kind of unit, if all its engines share the work evenly and never wait.
double least_work_ns(const Target& target, const Kernel& kernel);

}  // namespace tilecast
