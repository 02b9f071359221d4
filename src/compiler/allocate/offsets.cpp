#include "compiler/allocate/offsets.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <queue>
#include <utility>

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

// Without what it may give up, but for `reach_ticks` at each end.
Lifetime shortened(Lifetime life, int64_t reach_ticks) {
  const int64_t early = std::min(life.early_ticks, reach_ticks);
  const int64_t late = std::min(life.late_ticks, reach_ticks);
  return {life.first_tick + life.early_ticks - early, life.last_tick - life.late_ticks + late, life.size_bytes, early,
          late};
}

// The lowest offset that is clear of these buffers, which are sorted by their own.
int64_t lowest_offset(const Lifetime& life, std::span<const std::pair<int64_t, Lifetime>> others, int64_t reach_ticks) {
  const Lifetime own = shortened(life, reach_ticks);
  int64_t offset = 0;
  for (const auto& [begin, whole] : others) {
    if (begin >= offset + life.size_bytes) break;
    const Lifetime other = shortened(whole, reach_ticks);
    if (other.first_tick <= own.last_tick && own.first_tick <= other.last_tick) {
      offset = std::max(offset, begin + other.size_bytes);
    }
  }
  return offset;
}

// Each takes the lowest offset. No lifetime is stretched by more than `reach_ticks`. Returns whether all fit.
bool pack(std::span<const Lifetime> lifetimes, std::span<const size_t> order, int64_t ticks, int64_t capacity_bytes,
          int64_t reach_ticks, std::vector<int64_t>& offsets) {
  std::vector<std::vector<size_t>> alive(ticks);
  std::vector<std::vector<size_t>> born(ticks);
  bool fits = true;
  for (size_t index : order) {
    const Lifetime life = shortened(lifetimes[index], reach_ticks);
    std::vector<std::pair<int64_t, Lifetime>> others;
    for (int64_t tick = life.first_tick; tick <= life.last_tick; ++tick) {
      for (size_t other : (tick == life.first_tick ? alive : born)[tick]) {
        others.emplace_back(offsets[other], lifetimes[other]);
      }
      alive[tick].push_back(index);
    }
    born[life.first_tick].push_back(index);
    std::ranges::sort(others, {}, &std::pair<int64_t, Lifetime>::first);
    for (int64_t reach = reach_ticks;; reach /= 2) {
      offsets[index] = lowest_offset(life, others, reach);
      if (reach == 0 || offsets[index] + life.size_bytes <= capacity_bytes) break;
    }
    fits &= offsets[index] + life.size_bytes <= capacity_bytes;
  }
  return fits;
}

// Packs again and again. Each time, the buffers around those that did not fit give up their stretch, ever further out.
bool pack_giving_way(std::vector<Lifetime> lifetimes, std::span<const size_t> order, int64_t ticks,
                     int64_t capacity_bytes, std::vector<int64_t>& offsets) {
  constexpr int64_t kWidestMarginTicks = 32;
  for (int64_t margin = 1; !pack(lifetimes, order, ticks, capacity_bytes, 1, offsets); margin *= 2) {
    if (margin > kWidestMarginTicks) return false;
    std::vector<int64_t> crowded(ticks + 1);  // then how many ticks before each are
    for (const size_t index : order) {
      const Lifetime life = shortened(lifetimes[index], 0);
      if (offsets[index] + life.size_bytes <= capacity_bytes) continue;
      std::fill(crowded.begin() + std::max<int64_t>(life.first_tick - margin, 0) + 1,
                crowded.begin() + std::min(life.last_tick + margin + 1, ticks) + 1, 1);
    }
    std::partial_sum(crowded.begin(), crowded.end(), crowded.begin());
    for (Lifetime& whole : lifetimes) {
      const Lifetime life = shortened(whole, 0);
      if (crowded[life.last_tick + 1] > crowded[life.first_tick]) whole = life;
    }
  }
  return true;
}

// Of the buffers that must wait for the one before them to end, though their lifetimes meet.
int64_t stalled_bytes(std::span<const Lifetime> lifetimes, std::span<const int64_t> offsets, int64_t ticks) {
  std::vector<std::vector<size_t>> ending(ticks);
  for (size_t index = 0; index < lifetimes.size(); ++index) {
    ending[shortened(lifetimes[index], 0).last_tick].push_back(index);
  }
  int64_t bytes = 0;
  for (size_t index = 0; index < lifetimes.size(); ++index) {
    const Lifetime& life = lifetimes[index];
    const auto is_in_the_way = [&](size_t other) {
      return offsets[other] < offsets[index] + life.size_bytes &&
             offsets[index] < offsets[other] + lifetimes[other].size_bytes;
    };
    if (life.early_ticks > 0 && std::ranges::any_of(ending[life.first_tick + life.early_ticks - 1], is_in_the_way)) {
      bytes += life.size_bytes;
    }
  }
  return bytes;
}

// The largest go first, by their size or else with their length. One small buffer in a bad place can stall many, so it
// tries less and less stretch until few are stalled, and keeps the best. Only if nothing fits do all give up theirs.
void pack_tightly(std::span<const Lifetime> lifetimes, int64_t ticks, int64_t capacity_bytes, int64_t reach_ticks,
                  std::vector<int64_t>& offsets) {
  constexpr int64_t kFewStalledOneIn = 16;
  constexpr int64_t kSmallOneIn = 32;
  const std::vector<size_t> by_size = sorted_by(lifetimes, [](const Lifetime& life) { return -life.size_bytes; });
  const std::vector<size_t> by_area = sorted_by(lifetimes, [](const Lifetime& whole) {
    const Lifetime life = shortened(whole, 0);
    return -static_cast<double>(life.size_bytes) * static_cast<double>(life.last_tick - life.first_tick + 1);
  });
  int64_t all_bytes = 0;
  for (const Lifetime& life : lifetimes) all_bytes += life.size_bytes;
  std::vector<int64_t> tried(offsets.size());
  std::optional<int64_t> least_stalled;
  const auto will_do = [&](bool fits) {
    if (!fits) return false;
    const int64_t stalled = stalled_bytes(lifetimes, tried, ticks);
    if (!least_stalled || stalled < *least_stalled) {
      least_stalled = stalled;
      offsets = tried;
    }
    return stalled * kFewStalledOneIn <= all_bytes;
  };
  // Packed among themselves, small buffers leave the rest of the memory in one piece.
  std::vector<size_t> small_first = by_area;
  std::stable_partition(small_first.begin(), small_first.end(),
                        [&](size_t at) { return lifetimes[at].size_bytes * kSmallOneIn < capacity_bytes; });
  for (const std::span<const size_t> order :
       {std::span(by_size), std::span(by_area), std::span(std::as_const(small_first))}) {
    if (reach_ticks > 1 && will_do(pack(lifetimes, order, ticks, capacity_bytes, reach_ticks, tried))) return;
  }
  for (const std::span<const size_t> order : {std::span(by_size), std::span(by_area)}) {
    if (reach_ticks == 0) break;
    if (will_do(pack_giving_way({lifetimes.begin(), lifetimes.end()}, order, ticks, capacity_bytes, tried))) return;
  }
  if (least_stalled || pack(lifetimes, by_size, ticks, capacity_bytes, 0, offsets)) return;
  pack(lifetimes, by_area, ticks, capacity_bytes, 0, offsets);
}

}  // namespace

Offsets assign_offsets(std::span<const Lifetime> lifetimes, int64_t capacity_bytes, int64_t patience_ticks) {
  Offsets result{.offsets = std::vector<int64_t>(lifetimes.size())};
  int64_t ticks = 0;
  for (const Lifetime& life : lifetimes) ticks = std::max(ticks, life.last_tick + 1);
  std::vector<int64_t> change(ticks + 1);
  int64_t reach_ticks = 0;
  for (const Lifetime& whole : lifetimes) {
    reach_ticks = std::max({reach_ticks, whole.early_ticks, whole.late_ticks});
    const Lifetime life = shortened(whole, 0);
    change[life.first_tick] += life.size_bytes;
    change[life.last_tick + 1] -= life.size_bytes;
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  result.fullest_tick = std::ranges::max_element(change) - change.begin();
  result.used_bytes = result.least_bytes = change[result.fullest_tick];
  if (result.least_bytes > capacity_bytes) return result;

  if (!place_in_time_order(lifetimes, capacity_bytes, patience_ticks, result.offsets)) {
    pack_tightly(lifetimes, ticks, capacity_bytes, reach_ticks, result.offsets);
  }
  for (size_t index = 0; index < lifetimes.size(); ++index) {
    result.used_bytes = std::max(result.used_bytes, result.offsets[index] + lifetimes[index].size_bytes);
  }
  return result;
}

}  // namespace tilecast
