// Makes an executable of an earlier format mean what it meant then.
#pragma once

#include <cstdint>

#include "executable/executable.h"

namespace tilecast {

// The executable has passed check_structure.
void upgrade(Executable& executable, uint64_t from_version);

}  // namespace tilecast
