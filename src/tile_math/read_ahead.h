// A product leaves the host's memory idle. Meanwhile it fetches the cache lines that the next tiles will touch.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tile_math/run_tile.h"

namespace tilecast::tile_math {

inline constexpr int64_t kLineBytes = 64;

// Cache lines at even steps. Addresses are integers, since a product may fetch a few lines too many.
struct Trail {
  uintptr_t first = 0;
  int64_t stride = 0;
  int64_t lines = 0;

  // Moves on by so many lines, and leaves `lines` as it is.
  template <int kLines>
  void fetch() {
#pragma GCC unroll 8
    for (int line = 0; line < kLines; ++line, first += stride) {
      __builtin_prefetch(reinterpret_cast<const void*>(first), 0, 2);  // NOLINT(performance-no-int-to-ptr)
    }
  }
};

class ReadAhead {
 public:
  void start(std::span<const Upcoming> upcoming);

  // At most so many lines, which then count as fetched.
  Trail take(int64_t lines) {
    if (next_ == trails_.size()) return {};
    Trail& rest = trails_[next_];
    const Trail trail{rest.first, rest.stride, std::min(lines, rest.lines)};
    rest.first += trail.lines * rest.stride;
    rest.lines -= trail.lines;
    if (rest.lines == 0) ++next_;
    return trail;
  }

 private:
  void add(const std::byte* start, const Footprint& footprint, int loops);
  void add(const std::byte* first, int64_t stride, int64_t lines);

  std::vector<Trail> trails_;
  size_t next_ = 0;
  int64_t room_ = 0;  // in lines
};

}  // namespace tilecast::tile_math
