// The smallest range of addresses around all that an access touches.
#pragma once

#include <cstdint>

#include "isa/command.h"
#include "isa/tile_op.h"

namespace tilecast::timing {

struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;

  bool empty() const { return end <= begin; }
  // Takes in `count` copies of the range, `stride` bytes apart.
  void repeat(int64_t count, int64_t stride) { (stride < 0 ? begin : end) += (count - 1) * stride; }
};

inline ByteRange range_of(const Footprint& footprint) { return {footprint.address, footprint.end()}; }

// For any run-time count and offsets.
inline ByteRange range_of(const Segment& segment, bool source_side) {
  if (segment.bytes() == 0) return {};
  const int64_t offset = (source_side ? segment.source : segment.destination).offset;
  ByteRange range{offset, offset + segment.run_bytes};
  for (const Segment::Loop& loop : segment.loops) {
    range.repeat(loop.count, source_side ? loop.source_stride : loop.destination_stride);
  }
  if (segment.offsets && segment.offsets->on_source == source_side) range.end += segment.offsets->max_offset;
  return range;
}

inline ByteRange range_of(const HostTensor& tensor) {
  if (element_count(tensor.view.shape) == 0) return {};
  const int64_t size = size_bytes(tensor.format);
  const int64_t first = tensor.address + tensor.view.offset * size;
  ByteRange range{first, first + size};
  for (size_t axis = 0; axis < tensor.view.shape.size(); ++axis) {
    range.repeat(tensor.view.shape[axis], tensor.view.strides[axis] * size);
  }
  return range;
}

}  // namespace tilecast::timing
