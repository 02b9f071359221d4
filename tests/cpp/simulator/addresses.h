// Places in a small executable's memories.
#pragma once

#include "small_executable.h"

namespace tilecast {

inline constexpr int64_t kWord = SmallExecutable::kWord;
inline constexpr int64_t kWork = SmallExecutable::kWork;

inline Address dram(int64_t offset, int32_t chiplet = 0) { return {Space::Dram, chiplet, offset}; }
inline Address weights(int32_t chiplet = 0) { return dram(SmallExecutable::kWeights, chiplet); }
inline Address slot(int64_t offset = 0) { return {Space::Slot, 0, offset}; }
inline Address shared(int64_t offset = 0, int32_t chiplet = 0) { return {Space::Shared, chiplet, offset}; }
inline Address scratchpad(int64_t offset = 0) { return {Space::Scratchpad, 0, offset}; }

}  // namespace tilecast
