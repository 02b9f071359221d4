#include "isa/tile_op.h"

#include <cstdlib>

namespace tilecast {
namespace {

Footprint footprint_of(const TileOperand& operand, int rank, const Axes& begin, const Axes& end) {
  if (operand.immediate) return {};
  int64_t address = operand.address;
  Axes counts{};
  for (int axis = 0; axis < rank; ++axis) {
    address += operand.strides[axis] * begin[axis];
    counts[axis] = end[axis] - begin[axis];
  }
  return strided_footprint(address, size_bytes(operand.format), rank, counts, operand.strides);
}

}  // namespace

Footprint strided_footprint(int64_t address, int64_t run_bytes, int rank, const Axes& counts, const Axes& strides) {
  if (run_bytes == 0) return {};
  Footprint sorted{.address = address};
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t count = counts[axis];
    const int64_t stride = strides[axis];
    if (count <= 0) return {};
    if (stride < 0) sorted.address += stride * (count - 1);
    if (count == 1 || stride == 0) continue;
    int at = sorted.loops++;
    for (; at > 0 && sorted.strides[at - 1] > std::abs(stride); --at) {
      sorted.strides[at] = sorted.strides[at - 1];
      sorted.counts[at] = sorted.counts[at - 1];
    }
    sorted.strides[at] = std::abs(stride);
    sorted.counts[at] = count;
  }
  Footprint merged{.address = sorted.address, .run_bytes = run_bytes};
  for (int loop = 0; loop < sorted.loops; ++loop) {
    const int64_t stride = sorted.strides[loop];
    const int64_t count = sorted.counts[loop];
    const int last = merged.loops - 1;
    // Windows overlap, so a loop may also start within the one before it.
    if (last < 0 && stride <= merged.run_bytes) {
      merged.run_bytes += stride * (count - 1);
    } else if (last >= 0 && stride % merged.strides[last] == 0 &&
               stride / merged.strides[last] <= merged.counts[last]) {
      merged.counts[last] += stride / merged.strides[last] * (count - 1);
    } else {
      merged.strides[merged.loops] = stride;
      merged.counts[merged.loops++] = count;
    }
  }
  return merged;
}

MacShape mac_shape(const TileOp& op) {
  MacShape shape;
  for (int axis = 0; axis < op.rank; ++axis) {
    int64_t& role = op.result.strides[axis] == 0       ? shape.depth
                    : op.sources[1].strides[axis] == 0 ? shape.rows
                    : op.sources[0].strides[axis] == 0 ? shape.columns
                                                       : shape.batch;
    role *= op.extents[axis];
  }
  return shape;
}

int64_t Footprint::runs() const {
  int64_t total = run_bytes > 0 ? 1 : 0;
  for (int loop = 0; loop < loops; ++loop) total *= counts[loop];
  return total;
}

int64_t Footprint::end() const {
  int64_t last = address + run_bytes;
  for (int loop = 0; loop < loops; ++loop) last += (counts[loop] - 1) * strides[loop];
  return last;
}

Footprint result_footprint(const TileOp& op) { return footprint_of(op.result, op.rank, {}, op.extents); }

Footprint source_footprint(const TileOp& op, int source) {
  if (op.kind == TileKind::Load) return footprint_of(op.sources[source], op.rank, op.window_begin, op.window_end);
  return footprint_of(op.sources[source], op.rank, {}, op.extents);
}

}  // namespace tilecast
