// Numbered objects that are reused, vectors and all, so that the event loop seldom allocates.
#pragma once

#include <cstdint>
#include <vector>

namespace tilecast::timing {

template <typename T>
class Pool {
 public:
  // The object is as its last user left it. References to the others become invalid.
  int32_t take() {
    if (free_.empty()) {
      items_.emplace_back();
      return static_cast<int32_t>(items_.size() - 1);
    }
    const int32_t id = free_.back();
    free_.pop_back();
    return id;
  }
  void give_back(int32_t id) { free_.push_back(id); }

  T& operator[](int32_t id) { return items_[id]; }
  const T& operator[](int32_t id) const { return items_[id]; }

 private:
  std::vector<T> items_;
  std::vector<int32_t> free_;
};

}  // namespace tilecast::timing
