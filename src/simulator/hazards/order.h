// The happens-before order of a block's commands, from queue order and waits.
#pragma once

#include <functional>
#include <span>

#include "executable/executable.h"
#include "simulator/hazards/shadow.h"

namespace tilecast::hazards {

// Visits each command, with its clock, after all that it waits for. Throws ErrorKind::Hazard on a deadlock.
void visit_in_order(const Entry& entry, const Block& block,
                    const std::function<void(const Actor&, std::span<const int32_t>)>& visit);

}  // namespace tilecast::hazards
