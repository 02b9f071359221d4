// The hazard checker. It works from the executable alone, and shares no logic with the compiler's dependency analysis.
#pragma once

#include "executable/executable.h"

namespace tilecast {

// Proves, without computing a value, that no two unordered commands or tile instructions conflict, that nothing is read
// before it is written, and that nothing deadlocks. Throws ErrorKind::Hazard otherwise, after check_structure.
// docs/executable.md says what it assumes about work that is decided at run time.
void verify(const Executable& executable);

}  // namespace tilecast
