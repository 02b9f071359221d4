#include "tile_math/loops.h"

#include <cstdlib>
#include <utility>

namespace tilecast::tile_math {

int64_t Loops::count() const {
  int64_t total = 1;
  for (const Loop& loop : *this) total *= loop.count;
  return total;
}

Loop Loops::take(int index) {
  std::rotate(loops_.begin() + index, loops_.begin() + index + 1, loops_.begin() + size_);
  return take_innermost();
}

Loops Loops::simplified(int operand) const {
  // A repeat goes outermost, where it does not break up a run of adjacent elements.
  const auto distance = [operand](const Loop& loop) {
    return loop.strides[operand] == 0 ? INT64_MAX : std::abs(loop.strides[operand]);
  };
  Loops sorted;
  for (const Loop& loop : *this) {
    if (loop.count == 1) continue;
    int at = sorted.size_++;
    for (; at > 0 && distance(sorted[at - 1]) < distance(loop); --at) sorted[at] = sorted[at - 1];
    sorted[at] = loop;
  }
  const int count = std::exchange(sorted.size_, 0);
  for (int level = 0; level < count; ++level) {
    Loop loop = sorted[level];
    if (sorted.size_ > 0 && sorted[sorted.size_ - 1].strides == loop.advance({}, loop.count)) {
      loop.count *= sorted[--sorted.size_].count;
    }
    sorted.push_back(loop);
  }
  return sorted;
}

Offsets Loops::offsets_at(int64_t iteration) const {
  Offsets offsets{};
  for (int level = size_ - 1; level >= 0; --level) {
    offsets = loops_[level].advance(offsets, iteration % loops_[level].count);
    iteration /= loops_[level].count;
  }
  return offsets;
}

}  // namespace tilecast::tile_math
