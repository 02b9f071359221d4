// The rules that tie a target's keys to each other.
#pragma once

#include <cstdint>
#include <string_view>

#include "target/target.h"

namespace tilecast {

inline constexpr int64_t kMaxEngines = 1024;

// If the key describes a part that the chip lacks, what says so. Otherwise empty.
std::string_view why_absent(const Target& target, std::string_view key);

// Refuses (ErrorKind::Target) a description that contradicts itself, naming the keys. No rule may refuse a file that an
// earlier release took.
void check_consistent(const Target& target, std::string_view origin);

}  // namespace tilecast
