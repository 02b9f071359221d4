// Reports the layout that the search for shardings came to, and makes use of the devices that it left alone.
#pragma once

#include "compiler/ir/allocation.h"
#include "executable/executable.h"

namespace tilecast {

// Of an executable of one stage and one replica, before it is linked. Devices without commands become replicas, or stay
// idle if those would have to share a state.
void use_spare_devices(Executable& executable, DramImage& dram);

}  // namespace tilecast
