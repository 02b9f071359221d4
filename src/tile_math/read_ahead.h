// A product leaves the host's memory idle. Meanwhile it fetches the cache lines that the next tiles will touch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tile_math/run_tile.h"

namespace tilecast::tile_math {

// Cache lines at even steps, at `first` plus each multiple of `stride` up to `last`.
struct Trail {
  const std::byte* first = nullptr;
  int64_t stride = 0;
  int64_t last = 0;
};

class ReadAhead {
 public:
  void start(std::span<const Upcoming> upcoming);

  // At most so many lines, which then count as fetched. When none is left, a line that is in cache.
  Trail take(int64_t lines);

 private:
  void add(const std::byte* start, const Footprint& footprint, int loops);
  void add(const std::byte* first, int64_t stride, int64_t lines);

  std::vector<Trail> trails_;
  size_t next_ = 0;
  int64_t room_ = 0;  // in lines
};

}  // namespace tilecast::tile_math
