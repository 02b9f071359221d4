#include "compiler/bufferize/prefetch.h"

#include <algorithm>
#include <map>

namespace tilecast {
namespace {

// Weights may arrive this many pieces early. Staged tensors gain nothing from more than one.
constexpr int64_t kWeightsReachTicks = 256;
// Arriving one piece early matters most, and may take nearly all of a memory.
constexpr double kNextPieceShare = 0.95;
// The rest of a scratchpad is left to the allocator, which fills it with earlier fetches where they fit.
#define kFarAheadShare (getenv("FAR") ? atof(getenv("FAR")) : 0.6)

void stretch(const std::vector<Buffer*>& pool, int64_t budget_bytes, int64_t reach_ticks) {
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
    if (buffer->role == Buffer::Role::Outgoing && claim(buffer->last_tick + 1)) {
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
      pools[{buffer.space, buffer.chiplet}].push_back(&buffer);
    }
  }
  for (const auto& [key, pool] : pools) {
    const bool is_shared = key.first == Space::Shared;
    const int64_t capacity =
        is_shared ? target.shared_bytes() : target.scratchpad_bytes() - list.workspace_bytes[key.second];
    const auto budget_bytes = [&](double share) {
      return static_cast<int64_t>(eagerness * share * static_cast<double>(capacity));
    };
    stretch(pool, budget_bytes(kNextPieceShare), 1);
    if (!is_shared) stretch(pool, budget_bytes(kFarAheadShare), kWeightsReachTicks);
  }
}

}  // namespace tilecast
