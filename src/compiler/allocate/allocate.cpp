#include "compiler/allocate/allocate.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <map>

#include "compiler/allocate/offsets.h"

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
      return target.control_bytes();
    default:
      return std::numeric_limits<int64_t>::max() / 2;
  }
}

// Programs, weights and each call's own memory are laid end to end. Returns the other buffers, by memory.
std::map<std::pair<Space, int32_t>, std::vector<size_t>> place_lasting(const CommandList& list, Allocation& result) {
  int64_t program_bytes = 0;
  for (BufferId program : list.program_buffers) {
    result.addresses[index_of(program)] = program_bytes;
    program_bytes += list[program].size_bytes;
  }
  for (DramLayout& layout : result.chiplets) layout.weights_offset = layout.state_offset = aligned(program_bytes);

  std::map<std::pair<Space, int32_t>, std::vector<size_t>> pools;
  for (size_t index = 0; index < list.buffers.size(); ++index) {
    const Buffer& buffer = list.buffers[index];
    DramLayout& layout = result.chiplets[buffer.chiplet];
    int64_t* end = buffer.space == Space::Host            ? &result.host_bytes
                   : buffer.space == Space::Slot          ? &layout.slot_bytes
                   : buffer.role == Buffer::Role::Weights ? &layout.state_offset
                                                          : nullptr;
    if (end != nullptr) {
      result.addresses[index] = *end;
      *end += aligned(buffer.size_bytes);
    } else if (buffer.role != Buffer::Role::Program) {
      pools[{buffer.space, buffer.chiplet}].push_back(index);
    }
  }
  for (DramLayout& layout : result.chiplets) layout.slots_offset = layout.work_offset = layout.state_offset;
  return pools;
}

}  // namespace

int64_t Allocation::dram_bytes() const {
  int64_t most = 0;
  for (const DramLayout& layout : chiplets) most = std::max(most, layout.slots_offset + layout.slot_bytes);
  return most;
}

Allocation allocate(const CommandList& list, const Target& target) {
  Allocation result{.addresses = std::vector<int64_t>(list.buffers.size()),
                    .chiplets = std::vector<DramLayout>(list.workspace_bytes.size())};
  for (const auto& [memory, buffers] : place_lasting(list, result)) {
    const auto [space, chiplet] = memory;
    std::vector<Lifetime> lifetimes;
    for (size_t index : buffers) {
      const Buffer& buffer = list.buffers[index];
      lifetimes.push_back({buffer.first_tick, buffer.last_tick, aligned(buffer.size_bytes)});
    }
    const int64_t base = space == Space::Scratchpad ? list.workspace_bytes[chiplet]
                         : space == Space::Dram     ? result.chiplets[chiplet].work_offset
                                                    : 0;
    const int64_t capacity = capacity_bytes(target, space) - base;
    const Offsets placed =
        assign_offsets(lifetimes, capacity, space == Space::Scratchpad ? kScratchpadPatienceTicks : kPatienceTicks);
    result.pools.push_back({space, chiplet, placed.used_bytes, placed.least_bytes, placed.fullest_tick});
    if (placed.used_bytes > capacity) {
      result.overfull = result.pools.back();
      break;
    }
    for (size_t at = 0; at < buffers.size(); ++at) result.addresses[buffers[at]] = base + placed.offsets[at];
    if (space == Space::Dram) result.chiplets[chiplet].slots_offset += placed.used_bytes;
  }
  return result;
}

std::string to_text(const Allocation& allocation) {
  std::string text;
  for (const Allocation::Pool& pool : allocation.pools) {
    text += fmt::format("{} {}: spans {}; {} is alive at its fullest, tick {}\n", name_of(pool.space), pool.chiplet,
                        bytes_text(pool.used_bytes), bytes_text(pool.least_bytes), pool.fullest_tick);
  }
  for (size_t index = 0; index < allocation.addresses.size(); ++index) {
    text += fmt::format("b{} at {:#x}\n", index, allocation.addresses[index]);
  }
  return text;
}

}  // namespace tilecast
