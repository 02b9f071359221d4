#include "compiler/bufferize/prefetch.h"

#include <algorithm>
#include <map>

#include "isa/memories.h"

namespace tilecast {
namespace {

// Weights may arrive this many pieces early. Staged tensors gain nothing from more than one.
constexpr int64_t kWeightsReachTicks = 256;
// Arriving one piece early matters most, and may take nearly all of a memory.
constexpr double kNextPieceShare = 0.95;
// The rest of a scratchpad is left to the allocator, which fills it with earlier fetches where they fit.
constexpr double kFarAheadShare = 0.8;

void stretch(const std::vector<Buffer*>& pool, int64_t budget_bytes, int64_t weights_reach_ticks) {
  int64_t end = 0;
  for (const Buffer* buffer : pool) end = std::max(end, buffer->last_tick + 2);
  std::vector<int64_t> used(end + 1);
  for (const Buffer* buffer : pool) {
    used[buffer->first_tick] += buffer->size_bytes;
    used[buffer->last_tick + 1] -= buffer->size_bytes;
  }
  for (int64_t tick = 1; tick <= end; ++tick) used[tick] += used[tick - 1];

  for (Buffer* buffer : pool) {
    const auto claim = [&](int64_t tick) {
      const bool fits = used[tick] + buffer->size_bytes <= budget_bytes;
      if (fits) used[tick] += buffer->size_bytes;
      return fits;
    };
    const int64_t reach_ticks = buffer->space == Space::Scratchpad ? weights_reach_ticks : 1;
    if (buffer->role == Buffer::Role::Outgoing && buffer->late_ticks == 0 && claim(buffer->last_tick + 1)) {
      ++buffer->last_tick;
      ++buffer->late_ticks;
    }
    while (buffer->role == Buffer::Role::Fetched && buffer->early_ticks < reach_ticks && buffer->first_tick > 0 &&
           claim(buffer->first_tick - 1)) {
      --buffer->first_tick;
      ++buffer->early_ticks;
    }
  }
}

}  // namespace

void prefetch(CommandList& list, const Target& target, double eagerness) {
  std::map<std::pair<Space, int32_t>, std::vector<Buffer*>> pools;
  for (Buffer& buffer : list.buffers) {
    if (buffer.space == Space::Shared || buffer.space == Space::Scratchpad) {
      pools[{memory_of(target, buffer.space), buffer.chiplet}].push_back(&buffer);
    }
  }
  for (const auto& [key, pool] : pools) {
    const auto [memory, chiplet] = key;
    const bool has_weights = memory == memory_of(target, Space::Scratchpad);
    const double capacity = real((memory == Space::Shared ? target.shared_bytes() : target.scratchpad_bytes()) -
                                 (has_weights ? list.workspace_bytes[chiplet] : 0));
    stretch(pool, static_cast<int64_t>(kNextPieceShare * capacity), 1);
    if (has_weights) stretch(pool, static_cast<int64_t>(eagerness * kFarAheadShare * capacity), kWeightsReachTicks);
  }
}

}  // namespace tilecast
