// What the checks on an executable have in common.
#pragma once

#include <cstdint>
#include <string>

#include "executable/executable.h"

namespace tilecast {

// How far a command may reach into a space. For Space::Dram that is up to the slots.
int64_t reachable_bytes(const Executable& executable, const Entry& entry, Space space, int32_t chiplet);

// "command 12 (Task DMA on chiplet 0, layer 'conv1')", for a command whose queue and layer exist.
std::string command_text(const Entry& entry, const Block& block, size_t index);

}  // namespace tilecast
