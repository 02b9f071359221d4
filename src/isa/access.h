// What a command's work touches.
#pragma once

#include <cstdint>
#include <vector>

#include "isa/command.h"
#include "isa/tile_op.h"

namespace tilecast {

inline constexpr int64_t kControlWordBytes = 8;

inline bool in_dram(const Address& address) { return address.space == Space::Dram || address.space == Space::Slot; }

// Read plus written.
inline int64_t bytes_touched(const HostOp& work) {
  int64_t bytes = 0;
  for (const auto* tensors : {&work.inputs, &work.outputs}) {
    for (const HostTensor& tensor : *tensors) bytes += element_count(tensor.view.shape) * size_bytes(tensor.format);
  }
  return bytes;
}

// The parameters with which a launch touches the most: each run-time one at its maximum, and even groups.
inline std::vector<int64_t> widest_parameters(const EngineWork& work, const EngineWork::Launch& launch) {
  std::vector<int64_t> parameters = launch.parameters;
  for (const EngineWork::RunTimeParameter& late : work.run_time_parameters) parameters[late.parameter] = late.max;
  for (int64_t group = 0; work.bounds && group <= work.bounds->groups; ++group) {
    parameters.push_back(work.bounds->rows * group / work.bounds->groups);
  }
  return parameters;
}

// The smallest range of addresses around all that an access touches.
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

}  // namespace tilecast
