// The allocator: a function from lifetimes to offsets.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tilecast {

struct Lifetime {
  int64_t first_tick = 0;
  int64_t last_tick = 0;
  int64_t size_bytes = 0;
  // So much of it, at each end, may be given up.
  int64_t early_ticks = 0;
  int64_t late_ticks = 0;
};

struct Offsets {
  std::vector<int64_t> offsets;
  int64_t used_bytes = 0;   // above the capacity, if they do not fit
  int64_t least_bytes = 0;  // the most that must be alive at once, which no allocator can beat
  int64_t fullest_tick = 0;
};

// Reusing an address soon makes its new writer wait for its old readers, so each buffer takes the range that has been
// free longest. Ranges free for more than `patience_ticks` count as equal. If that wastes too much, it packs tightly,
// and a buffer that finds no room shortens its own lifetime and its neighbours' as far as they allow.
Offsets assign_offsets(std::span<const Lifetime> lifetimes, int64_t capacity_bytes, int64_t patience_ticks);

}  // namespace tilecast
