#include "compiler/allocate/offsets.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <queue>

namespace tilecast {
namespace {

constexpr int64_t kLongAgo = std::numeric_limits<int64_t>::min();

// The free ranges of a memory, each with the tick at which it was last in use.
class FreeRanges {
 public:
  explicit FreeRanges(int64_t capacity_bytes) { ranges_[0] = {capacity_bytes, kLongAgo}; }

  void release(int64_t offset, int64_t bytes, int64_t tick) { ranges_[offset] = {offset + bytes, tick}; }

  std::optional<int64_t> take(int64_t bytes, int64_t long_ago_tick) {
    merge_older_than(long_ago_tick);
    std::optional<int64_t> best;
    int64_t best_tick = std::numeric_limits<int64_t>::max();
    for (auto start = ranges_.begin(); start != ranges_.end() && best_tick != kLongAgo; ++start) {
      int64_t end = start->first;
      int64_t tick = kLongAgo;
      for (auto range = start; end < start->first + bytes && range != ranges_.end() && range->first == end &&
                               range->second.used_until < best_tick;
           ++range) {
        end = range->second.end;
        tick = std::max(tick, range->second.used_until);
      }
      if (end < start->first + bytes) continue;
      best = start->first;
      best_tick = tick;
    }
    if (best) remove(*best, *best + bytes);
    return best;
  }

 private:
  struct Range {
    int64_t end = 0;
    int64_t used_until = 0;
  };

  void merge_older_than(int64_t tick) {
    for (auto range = ranges_.begin(), previous = ranges_.end(); range != ranges_.end();) {
      if (range->second.used_until < tick) range->second.used_until = kLongAgo;
      if (previous != ranges_.end() && previous->second.end == range->first &&
          previous->second.used_until == range->second.used_until) {
        previous->second.end = range->second.end;
        range = ranges_.erase(range);
      } else {
        previous = range++;
      }
    }
  }

  void remove(int64_t begin, int64_t end) {
    while (begin < end) {
      const Range range = ranges_.extract(begin).mapped();
      if (range.end > end) ranges_[end] = range;
      begin = range.end;
    }
  }

  std::map<int64_t, Range> ranges_;
};

template <typename Key>
std::vector<size_t> sorted_by(std::span<const Lifetime> lifetimes, const Key& key) {
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t index) { return lifetimes[index].size_bytes == 0; });
  std::ranges::stable_sort(order, {}, [&](size_t index) { return key(lifetimes[index]); });
  return order;
}

bool place_in_time_order(std::span<const Lifetime> lifetimes, int64_t capacity_bytes, int64_t patience_ticks,
                         std::vector<int64_t>& offsets) {
  FreeRanges free(capacity_bytes);
  std::priority_queue<std::pair<int64_t, size_t>, std::vector<std::pair<int64_t, size_t>>, std::greater<>> alive;
  for (size_t index : sorted_by(lifetimes, [](const Lifetime& life) { return life.first_tick; })) {
    const Lifetime& life = lifetimes[index];
    for (; !alive.empty() && alive.top().first < life.first_tick; alive.pop()) {
      const auto [last_tick, ended] = alive.top();
      free.release(offsets[ended], lifetimes[ended].size_bytes, last_tick);
    }
    const std::optional<int64_t> offset = free.take(life.size_bytes, life.first_tick - patience_ticks);
    if (!offset) return false;
    offsets[index] = *offset;
    alive.emplace(life.last_tick, index);
  }
  return true;
}

void place_largest_first(std::span<const Lifetime> lifetimes, int64_t ticks, std::vector<int64_t>& offsets) {
  std::vector<std::vector<size_t>> alive(ticks);
  for (size_t index : sorted_by(lifetimes, [](const Lifetime& life) { return -life.size_bytes; })) {
    const Lifetime& life = lifetimes[index];
    std::vector<std::pair<int64_t, int64_t>> taken;
    for (int64_t tick = life.first_tick; tick <= life.last_tick; ++tick) {
      for (size_t other : alive[tick]) {
        if (tick > life.first_tick && lifetimes[other].first_tick < tick) continue;
        taken.emplace_back(offsets[other], offsets[other] + lifetimes[other].size_bytes);
      }
      alive[tick].push_back(index);
    }
    std::ranges::sort(taken);
    int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (begin >= offset + life.size_bytes) break;
      offset = std::max(offset, end);
    }
    offsets[index] = offset;
  }
}

}  // namespace

Offsets assign_offsets(std::span<const Lifetime> lifetimes, int64_t capacity_bytes, int64_t patience_ticks) {
  Offsets result{.offsets = std::vector<int64_t>(lifetimes.size())};
  int64_t ticks = 0;
  for (const Lifetime& life : lifetimes) ticks = std::max(ticks, life.last_tick + 1);
  std::vector<int64_t> change(ticks + 1);
  for (const Lifetime& life : lifetimes) {
    change[life.first_tick] += life.size_bytes;
    change[life.last_tick + 1] -= life.size_bytes;
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  result.fullest_tick = std::ranges::max_element(change) - change.begin();
  result.used_bytes = result.least_bytes = change[result.fullest_tick];
  if (result.least_bytes > capacity_bytes) return result;

  if (!place_in_time_order(lifetimes, capacity_bytes, patience_ticks, result.offsets)) {
    place_largest_first(lifetimes, ticks, result.offsets);
  }
  for (size_t index = 0; index < lifetimes.size(); ++index) {
    result.used_bytes = std::max(result.used_bytes, result.offsets[index] + lifetimes[index].size_bytes);
  }
  return result;
}

}  // namespace tilecast
