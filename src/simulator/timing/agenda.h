// A priority queue of numbered items by the time when each is due, in which an item's time can change.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace tilecast::timing {

inline constexpr double kNever = std::numeric_limits<double>::infinity();
// Events this close differ only by rounding, and are handled as one batch.
inline constexpr double kSameInstantNs = 1e-6;

class Agenda {
 public:
  double next_ns() const { return heap_.empty() ? kNever : heap_.front().due_ns; }
  bool has_due(double now_ns) const { return next_ns() <= now_ns + kSameInstantNs; }

  void set(int32_t item, double due_ns) {
    if (item >= std::ssize(places_)) places_.resize(item + 1, kAbsent);
    if (places_[item] == kAbsent) {
      places_[item] = static_cast<int32_t>(heap_.size());
      heap_.emplace_back();
    }
    sift(places_[item], {due_ns, item});
  }

  int32_t pop() {
    const int32_t item = heap_.front().item;
    const Slot last = heap_.back();
    heap_.pop_back();
    if (!heap_.empty()) sift(0, last);
    places_[item] = kAbsent;
    return item;
  }

 private:
  static constexpr int32_t kAbsent = -1;
  struct Slot {
    double due_ns = 0;
    int32_t item = 0;
  };

  void put(size_t place, Slot slot) {
    heap_[place] = slot;
    places_[slot.item] = static_cast<int32_t>(place);
  }

  // Moves the hole at `place` to where `slot` belongs, and fills it.
  void sift(size_t place, Slot slot) {
    for (; place > 0 && slot.due_ns < heap_[(place - 1) / 2].due_ns; place = (place - 1) / 2) {
      put(place, heap_[(place - 1) / 2]);
    }
    for (size_t child = 2 * place + 1; child < heap_.size(); place = child, child = 2 * place + 1) {
      if (child + 1 < heap_.size() && heap_[child + 1].due_ns < heap_[child].due_ns) ++child;
      if (slot.due_ns <= heap_[child].due_ns) break;
      put(place, heap_[child]);
    }
    put(place, slot);
  }

  std::vector<Slot> heap_;
  std::vector<int32_t> places_;
};

}  // namespace tilecast::timing
