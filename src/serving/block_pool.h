// Hands out the blocks of a paged cache, by their numbers.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "support/error.h"

namespace tilecast::serving {

class BlockPool {
 public:
  explicit BlockPool(int64_t blocks) : blocks_(blocks) {}

  int64_t free_blocks() const { return blocks_ - first_unused_ + std::ssize(returned_); }

  // Used blocks go first, so that the simulator touches no more memory than it must.
  std::vector<int64_t> take(int64_t count) {
    ensure(count <= free_blocks(), "{} blocks were taken from a pool that has {} free", count, free_blocks());
    std::vector<int64_t> taken;
    for (; std::ssize(taken) < count && !returned_.empty(); returned_.pop_back()) taken.push_back(returned_.back());
    while (std::ssize(taken) < count) taken.push_back(first_unused_++);
    return taken;
  }

  void give_back(std::span<const int64_t> blocks) { returned_.insert(returned_.end(), blocks.begin(), blocks.end()); }

 private:
  int64_t blocks_;
  int64_t first_unused_ = 0;
  std::vector<int64_t> returned_;
};

}  // namespace tilecast::serving
