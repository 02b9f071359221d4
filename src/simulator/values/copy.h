// A transfer's segments as copies between pointers: run-time words read, and every range checked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "isa/access.h"
#include "simulator/values/memories.h"

namespace tilecast::values {

struct Copy {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  int64_t run_bytes = 0;
  Segment::Loop outer;
  std::span<const Segment::Loop> inner;  // the segment's own
  bool may_lend = false;                 // its source is weights

  int64_t bytes() const;
  ByteRange written() const;  // counted from `to`
  void run() const;
};

// Appends the copies, to be run in order, that move a segment for one of its engines. The command is `chiplet`'s.
void resolve_segment(const Memories& memories, int32_t chiplet, const Segment& segment, int64_t source_shift,
                     int32_t engine, std::vector<Copy>& copies);

// Appends parts of about `part_bytes` that can run at the same time, or the whole if its writes might overlap.
void split_copy(const Copy& copy, int64_t part_bytes, std::vector<Copy>& parts);

}  // namespace tilecast::values
