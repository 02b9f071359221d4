// A vector instruction converts its sources and its result as it goes, so most conversions need no step of their own.
#pragma once

#include "compute_library/kernel.h"

namespace tilecast {

// Drops the steps between integers and floats that a neighbouring step can do.
void absorb_conversions(Kernel& kernel);

}  // namespace tilecast
