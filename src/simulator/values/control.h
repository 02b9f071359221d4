// Runs a General Compute Engine command on real data.
#pragma once

#include "simulator/control_record.h"
#include "simulator/values/memories.h"

namespace tilecast::values {

// Leaves the run's `command` for the caller to fill in.
ControlRecord::Run run_control(const Executable& executable, const Memories& memories, int32_t chiplet,
                               const ControlProgram& work);

}  // namespace tilecast::values
