// The vector unit fills its lanes from one row at a time. A step of a body whose rows are short, and lie end to end in
// every operand, can take several of them as one.
#pragma once

#include "compute_library/kernel.h"
#include "target/target.h"

namespace tilecast {

// The axis that the step merges into its rows, or kNoAxis.
int merged_axis(const Target& target, const Kernel& kernel, const Step& step, const Shape& tile);

}  // namespace tilecast
