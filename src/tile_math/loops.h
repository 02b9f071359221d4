// Loop nests that step through several operands at once.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "isa/tile_op.h"

namespace tilecast::tile_math {

// Operand 0 is the result, and the sources follow.
inline constexpr int kOperands = 4;
inline constexpr int kResult = 0;
inline constexpr int kFirst = 1;
inline constexpr int kSecond = 2;

// In bytes, one per operand.
using Offsets = std::array<int64_t, kOperands>;

struct Loop {
  int64_t count = 1;
  Offsets strides{};

  Offsets advance(Offsets offsets, int64_t steps) const {
    for (int operand = 0; operand < kOperands; ++operand) offsets[operand] += steps * strides[operand];
    return offsets;
  }
};

// Outermost first.
class Loops {
 public:
  int size() const { return size_; }
  const Loop* begin() const { return loops_.data(); }
  const Loop* end() const { return loops_.data() + size_; }
  Loop& operator[](int index) { return loops_[index]; }
  const Loop& operator[](int index) const { return loops_[index]; }
  void push_back(const Loop& loop) { loops_[size_++] = loop; }

  int64_t count() const;
  // With no loops, these two give a loop of one iteration.
  Loop innermost() const { return size_ == 0 ? Loop{} : loops_[size_ - 1]; }
  Loop take_innermost() { return size_ == 0 ? Loop{} : loops_[--size_]; }
  Loop take(int index);

  // The same iterations in as few loops as possible, ordered so that one operand's smallest stride is innermost.
  Loops simplified(int operand) const;

  // The offsets of the iteration with this number.
  Offsets offsets_at(int64_t iteration) const;

  template <typename Body>
  void for_each(const Offsets& start, const Body& body) const {
    Axes index{};
    for (Offsets offsets = start;;) {
      body(offsets);
      int level = size_ - 1;
      for (; level >= 0 && ++index[level] == loops_[level].count; --level) {
        offsets = loops_[level].advance(offsets, 1 - index[level]);
        index[level] = 0;
      }
      if (level < 0) return;
      offsets = loops_[level].advance(offsets, 1);
    }
  }

 private:
  std::array<Loop, kMaxAxes> loops_;
  int size_ = 0;
};

// Calls body(start, count) for consecutive blocks of at most `limit` that cover [0, total).
template <typename Body>
void for_each_block(int64_t total, int64_t limit, const Body& body) {
  for (int64_t start = 0; start < total; start += limit) body(start, std::min(limit, total - start));
}

}  // namespace tilecast::tile_math
