// One program that runs several others in turn, with no wait between engines.
#pragma once

#include <span>
#include <vector>

#include "compute_library/library.h"
#include "isa/command.h"

namespace tilecast {

// Its parameters are, for each part, whether the engine has a share of it, and then the part's own.
Program join_programs(std::span<const Tiling* const> parts);

// Adds a part's launches to those of the parts before it. Returns where its own parameters start.
size_t join_launches(std::vector<EngineWork::Launch>& joined, const std::vector<EngineWork::Launch>& part);

}  // namespace tilecast
