// A profile's figures as JSON, the one place that names their keys. docs/traces.md explains each.
#pragma once

#include <span>
#include <string>

#include "profiler/profile.h"

namespace tilecast {

std::string to_json(const Summary& summary);
std::string to_json(std::span<const ProfiledCommand> commands);
std::string to_json(std::span<const ProfiledBlock> blocks);
std::string to_json(std::span<const ProfiledEngines> engines);
std::string to_json(std::span<const ProfiledEntry> entries);
std::string to_json(std::span<const Finding> findings);

}  // namespace tilecast
