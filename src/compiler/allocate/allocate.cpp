#include "compiler/allocate/allocate.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "compiler/allocate/offsets.h"
#include "isa/memories.h"

namespace tilecast {
namespace {

// Weights gain from any head start. Elsewhere a few pieces are enough to part a writer from the last readers.
constexpr int64_t kScratchpadPatienceTicks = 256;
constexpr int64_t kPatienceTicks = 3;

int64_t aligned(int64_t bytes) { return round_up(bytes, kBufferAlignmentBytes); }

int64_t capacity_bytes(const Target& target, Space space) {
  switch (space) {
    case Space::Shared:
      return target.shared_bytes();
    case Space::Scratchpad:
      return target.scratchpad_bytes();
    case Space::Control:
      return target.control_bytes() - kFlowControlBytes;
    default:
      return std::numeric_limits<int64_t>::max() / 2;
  }
}

// Each call's own memory is laid end to end. Returns the buffers that share addresses over time, by memory.
std::map<std::pair<Space, int32_t>, std::vector<size_t>> place_call_memory(const CommandList& list,
                                                                           const Target& target, Allocation& result) {
  std::map<std::pair<Space, int32_t>, std::vector<size_t>> pools;
  for (size_t index = 0; index < list.buffers.size(); ++index) {
    const Buffer& buffer = list.buffers[index];
    if (buffer.space == Space::Host || buffer.space == Space::Slot) {
      int64_t& end = buffer.space == Space::Host ? result.host_bytes : result.slot_bytes[buffer.chiplet];
      result.addresses[index] = std::exchange(end, end + aligned(buffer.size_bytes));
    } else if (!buffer.outlasts_calls()) {
      pools[{memory_of(target, buffer.space), buffer.chiplet}].push_back(index);
    }
  }
  return pools;
}

}  // namespace

Allocation allocate(const CommandList& list, const Target& target) {
  Allocation result{.addresses = std::vector<int64_t>(list.buffers.size()),
                    .work_bytes = std::vector<int64_t>(list.workspace_bytes.size()),
                    .slot_bytes = std::vector<int64_t>(list.workspace_bytes.size())};
  for (const auto& [memory, buffers] : place_call_memory(list, target, result)) {
    const auto [space, chiplet] = memory;
    std::vector<Lifetime> lifetimes;
    for (size_t index : buffers) {
      const Buffer& buffer = list.buffers[index];
      lifetimes.push_back(
          {buffer.first_tick, buffer.last_tick, aligned(buffer.size_bytes), buffer.early_ticks, buffer.late_ticks});
    }
    const bool is_worked_in = space == memory_of(target, Space::Scratchpad);
    const int64_t base = is_worked_in ? list.workspace_bytes[chiplet] : 0;
    const int64_t capacity = capacity_bytes(target, space) - base;
    const Offsets placed =
        assign_offsets(lifetimes, capacity, is_worked_in ? kScratchpadPatienceTicks : kPatienceTicks);
    result.pools.push_back({space, chiplet, placed.used_bytes, placed.least_bytes, placed.fullest_tick});
    if (placed.used_bytes > capacity) {
      result.overfull = result.pools.back();
      break;
    }
    for (size_t at = 0; at < buffers.size(); ++at) result.addresses[buffers[at]] = base + placed.offsets[at];
    if (space == Space::Dram) result.work_bytes[chiplet] = placed.used_bytes;
  }
  return result;
}

}  // namespace tilecast
