#include "compiler/bufferize/prefetch.h"

#include <algorithm>
#include <map>

namespace tilecast {
namespace {

// Weights may arrive this many pieces early. Staged tensors gain nothing from more than one.
constexpr int64_t kWeightsReachTicks = 256;
// The rest of a scratchpad is left to the allocator, which fills it with earlier fetches where they fit.
constexpr double kScratchpadShare = 0.6;
constexpr double kSharedMemoryShare = 0.95;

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
    if (buffer->role == Buffer::Role::Outgoing && claim(buffer->last_tick + 1)) ++buffer->last_tick;
    if (buffer->role != Buffer::Role::Fetched) continue;
    const int64_t earliest = std::max<int64_t>(buffer->first_tick - reach_ticks, 0);
    while (buffer->first_tick > earliest && claim(buffer->first_tick - 1)) --buffer->first_tick;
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
    const double share = eagerness * (is_shared ? kSharedMemoryShare : kScratchpadShare);
    stretch(pool, static_cast<int64_t>(share * static_cast<double>(capacity)), is_shared ? 1 : kWeightsReachTicks);
  }
}

}  // namespace tilecast
