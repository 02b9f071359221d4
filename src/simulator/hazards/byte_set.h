// Sets of bytes of one memory, as sorted intervals that do not touch.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "simulator/hazards/shadow.h"

namespace tilecast::hazards {

using ByteSet = std::vector<Interval>;

// From intervals in any order, which may overlap.
inline ByteSet byte_set(std::vector<Interval> intervals) {
  std::ranges::sort(intervals, {}, &Interval::begin);
  ByteSet set;
  for (const Interval& next : intervals) {
    if (next.begin == next.end) continue;
    if (set.empty() || next.begin > set.back().end) set.push_back(next);
    set.back().end = std::max(set.back().end, next.end);
  }
  return set;
}

inline ByteSet intersection(const ByteSet& first, const ByteSet& second) {
  ByteSet both;
  for (auto left = first.begin(), right = second.begin(); left != first.end() && right != second.end();) {
    const Interval common{std::max(left->begin, right->begin), std::min(left->end, right->end)};
    if (common.begin < common.end) both.push_back(common);
    ++(left->end < right->end ? left : right);
  }
  return both;
}

// The first stretch of `bytes` that the set lacks.
inline std::optional<Interval> first_gap(const ByteSet& set, Interval bytes) {
  auto next = std::ranges::upper_bound(set, bytes.begin, {}, &Interval::end);
  if (next != set.end() && next->begin <= bytes.begin) bytes.begin = (next++)->end;
  if (next != set.end()) bytes.end = std::min(bytes.end, next->begin);
  return bytes.begin < bytes.end ? std::optional(bytes) : std::nullopt;
}

}  // namespace tilecast::hazards
