#include "tile_math/read_ahead.h"

#include <algorithm>

#include "support/shape.h"

namespace tilecast::tile_math {
namespace {

constexpr int64_t kMostLines = 3072;  // more would push each other out of a second-level cache

}  // namespace

void ReadAhead::start(std::span<const Upcoming> upcoming) {
  trails_.clear();
  next_ = 0;
  room_ = kMostLines;
  for (const auto& [memory, footprint] : upcoming) {
    if (footprint.run_bytes > 0) add(memory + footprint.address, footprint, footprint.loops);
  }
}

// Trails go along the runs or across them, whichever makes them longer.
void ReadAhead::add(const std::byte* start, const Footprint& footprint, int loops) {
  const int64_t count = loops > 0 ? footprint.counts[loops - 1] : 1;
  const int64_t stride = loops > 0 ? footprint.strides[loops - 1] : 0;
  const auto skew = static_cast<int64_t>(reinterpret_cast<uintptr_t>(start) % kLineBytes);
  const int64_t lines = ceil_div(skew + footprint.run_bytes, kLineBytes);
  if (loops == 0) return add(start, kLineBytes, ceil_div(footprint.run_bytes, kLineBytes));
  if (loops == 1 && count > lines) {
    for (int64_t line = 0; line < lines; ++line) {
      add(start + std::min(line * kLineBytes, footprint.run_bytes - 1), stride, count);
    }
    return;
  }
  for (int64_t turn = 0; turn < count && room_ > 0; ++turn) add(start + turn * stride, footprint, loops - 1);
}

void ReadAhead::add(const std::byte* first, int64_t stride, int64_t lines) {
  lines = std::min(lines, room_);
  room_ -= lines;
  if (lines > 0) trails_.push_back({reinterpret_cast<uintptr_t>(first), stride, lines});
}

}  // namespace tilecast::tile_math
