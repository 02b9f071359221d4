#include "simulator/values/twins.h"

#include <optional>

namespace tilecast::values {
namespace {

// A longer program runs by itself up to its last so many instructions.
constexpr size_t kMostWaiting = 4096;

const std::byte* start_of(const TileWork& work, int source) {
  return work.memories.sources[source] + work.op.sources[source].address;
}

bool is_laid_out_as(const TileOperand& one, const TileOperand& other) {
  return one.format == other.format && one.strides == other.strides && !one.immediate && !other.immediate;
}

// A convolution's windows are better converted for each engine alone.
bool is_plain_product(const TileWork& work) {
  const MacShape shape = mac_shape(work.op);
  int depth_axes = 0;
  for (int axis = 0; axis < work.op.rank; ++axis) {
    depth_axes += work.op.extents[axis] > 1 && work.op.result.strides[axis] == 0 ? 1 : 0;
  }
  return work.memories.sources[0] == work.memories.result && work.op.rank < kMaxAxes && depth_axes == 1 &&
         shape.rows >= kLeastFreeExtent && shape.columns >= kLeastFreeExtent;
}

// One more axis of rows steps from one scratchpad to the other.
std::optional<TileWork> merged(TileWork first, const TileWork& second) {
  TileOp& op = first.op;
  const TileOp& other = second.op;
  if (start_of(first, 1) != start_of(second, 1) || op.rank != other.rank || op.extents != other.extents ||
      op.accumulate != other.accumulate || !is_laid_out_as(op.result, other.result) ||
      !is_laid_out_as(op.sources[0], other.sources[0]) || !is_laid_out_as(op.sources[1], other.sources[1]) ||
      !is_plain_product(first) || !is_plain_product(second)) {
    return std::nullopt;
  }
  const int axis = op.rank++;
  op.extents[axis] = 2;
  op.result.strides[axis] = second.memories.result - first.memories.result + other.result.address - op.result.address;
  op.sources[0].strides[axis] = start_of(second, 0) - start_of(first, 0);
  op.sources[1].strides[axis] = 0;
  return first;
}

}  // namespace

void Twins::take_of_first(const TileWork& work) {
  if (waiting_.size() == kMostWaiting) finish();
  waiting_.push_back(work);
}

void Twins::take_of_second(const TileWork& work) {
  while (work.op.kind == TileKind::Mac && next_ < waiting_.size()) {
    const TileWork& first = waiting_[next_++];
    const bool is_product = first.op.kind == TileKind::Mac;
    if (const std::optional<TileWork> both = is_product ? merged(first, work) : std::nullopt) return units_.take(*both);
    units_.take(first);
    if (is_product) break;
  }
  units_.take(work);
}

void Twins::finish() {
  for (; next_ < waiting_.size(); ++next_) units_.take(waiting_[next_]);
  waiting_.clear();
  next_ = 0;
}

}  // namespace tilecast::values
