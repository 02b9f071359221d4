#include "compiler/bufferize/prefetch.h"

#include <algorithm>
#include <map>
#include <optional>
#include <span>

#include "isa/memories.h"

namespace tilecast {
namespace {

// Weights may arrive this many pieces early. Staged tensors gain nothing from more than one.
constexpr int64_t kWeightsReachTicks = 256;
// Arriving one piece early matters most, and may take nearly all of a memory.
constexpr double kNextPieceShare = 0.95;
// The rest of a scratchpad is left to the allocator, which fills it with earlier fetches where they fit.
constexpr double kFarAheadShare = 0.6;

// Weights that take a while to fetch must be on their way during the last piece that had as many, whatever exchanges
// and small pieces lie between.
int64_t ticks_since_like_fetch(std::span<Buffer* const> earlier, const Buffer& buffer) {
  constexpr int64_t kMostTicks = 16;
  constexpr int64_t kLikeness = 4;
  for (auto other = earlier.rbegin(); other != earlier.rend(); ++other) {
    const int64_t ticks = buffer.first_tick - ((*other)->first_tick + (*other)->early_ticks);
    if (ticks > kMostTicks) break;
    if (ticks > 0 && (*other)->space == buffer.space && kLikeness * (*other)->size_bytes >= buffer.size_bytes) return ticks;
  }
  return 1;
}

void stretch(const std::vector<Buffer*>& pool, int64_t budget_bytes, std::optional<int64_t> weights_reach_ticks) {
  int64_t end = 0;
  for (const Buffer* buffer : pool) end = std::max(end, buffer->last_tick + 2);
  std::vector<int64_t> used(end + 1);
  for (const Buffer* buffer : pool) {
    used[buffer->first_tick] += buffer->size_bytes;
    used[buffer->last_tick + 1] -= buffer->size_bytes;
  }
  for (int64_t tick = 1; tick <= end; ++tick) used[tick] += used[tick - 1];

  for (size_t at = 0; at < pool.size(); ++at) {
    Buffer* buffer = pool[at];
    const auto claim = [&](int64_t tick) {
      const bool fits = used[tick] + buffer->size_bytes <= budget_bytes;
      if (fits) used[tick] += buffer->size_bytes;
      return fits;
    };
    const int64_t reach_ticks = buffer->space != Space::Scratchpad ? 1 : weights_reach_ticks ? *weights_reach_ticks : ticks_since_like_fetch(std::span(pool).first(at), *buffer);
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
    stretch(pool, static_cast<int64_t>(kNextPieceShare * capacity), getenv("OV_P") ? std::optional<int64_t>(1) : std::nullopt);
    if (has_weights) stretch(pool, static_cast<int64_t>(eagerness * kFarAheadShare * capacity), kWeightsReachTicks);
  }
}

}  // namespace tilecast
