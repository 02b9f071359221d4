#include "simulator/values/units.h"

#include <optional>
#include <span>
#include <utility>

#include "support/shape.h"

namespace tilecast::values {
namespace {

constexpr size_t kMostHeld = 32;
// A smaller product ends before another thread could be of use.
constexpr int64_t kLeastSharedMacs = 1 << 19;
constexpr int64_t kSharedColumns = 32;
constexpr int64_t kLeastSharedRows = 48;
static_assert(kLeastSharedRows / 3 >= kLeastFreeExtent, "a half is at least a third, and must keep its order of sums");

// Leaves so much of an axis in `op`, and returns the rest.
TileOp cut(TileOp& op, int axis, int64_t kept) {
  TileOp rest = op;
  op.extents[axis] = kept;
  rest.extents[axis] -= kept;
  rest.result.address += kept * rest.result.strides[axis];
  for (int source = 0; source < 2; ++source) rest.sources[source].address += kept * rest.sources[source].strides[axis];
  return rest;
}

// Leaves the first half of a product in `op`, and returns the second. Columns are better to share than rows, for
// which both threads convert all the weights.
std::optional<TileOp> take_half(TileOp& op) {
  const MacShape shape = mac_shape(op);
  if (shape.macs() < kLeastSharedMacs || shape.rows < kLeastFreeExtent) return std::nullopt;
  const auto is_free_in = [&](int source, int axis) {
    return op.result.strides[axis] != 0 && op.sources[source].strides[axis] != 0 &&
           op.sources[1 - source].strides[axis] == 0;
  };
  const auto is_dense = [&](int axis) { return op.result.strides[axis] == size_bytes(op.result.format); };
  for (int axis = 0; axis < op.rank; ++axis) {
    if (is_free_in(1, axis) && is_dense(axis) && op.extents[axis] >= 4 * kSharedColumns)
      return cut(op, axis, round_up(op.extents[axis] / 2, kSharedColumns));
  }
  if (shape.rows < kLeastSharedRows || shape.columns < kLeastFreeExtent) return std::nullopt;
  for (int axis = 0; axis < op.rank; ++axis) {
    if (is_free_in(0, axis) && !is_dense(axis) && op.extents[axis] > 1)
      return cut(op, axis, ceil_div(op.extents[axis], 2));
  }
  return std::nullopt;
}

}  // namespace

void Units::take(const TileWork& work) {
  if (work.op.kind == TileKind::Mac || held_.size() == kMostHeld) finish(&work);
  if (work.op.kind != TileKind::Mac && held_.empty()) return run(work);
  held_.reserve(kMostHeld);
  held_.push_back(work);
}

void Units::finish(const TileWork* next) {
  if (held_.empty()) return;
  upcoming_.clear();
  // Nothing has read ahead for the first product, which needs its later columns later.
  if (std::exchange(is_first_, false)) expect(held_.front(), nullptr);
  if (next != nullptr) expect(*next, &held_.front());
  for (const TileWork& work : std::span(held_).subspan(1)) expect(work, &held_.front());
  for (const TileWork& work : held_) run(work);
  held_.clear();
}

// What lies in the scratchpad is in the host's cache already.
void Units::expect(const TileWork& work, const TileWork* running) {
  const auto& [op, memories] = work;
  if (op.kind == TileKind::Store) return upcoming_.push_back({memories.result, result_footprint(op)});
  for (int source = 0; source < op.source_count; ++source) {
    const std::byte* memory = memories.sources[source];
    if (memory == memories.result || (running != nullptr && memory == running->memories.sources[source])) continue;
    upcoming_.push_back({memory, source_footprint(op, source)});
  }
}

void Units::run(const TileWork& work) {
  if (work.op.kind == TileKind::Mac) {
    multiply(work);
  } else {
    run_tile(work.op, work.memories);
  }
  if (work.op.kind == TileKind::Mac || work.op.kind == TileKind::Store) poller_.poll_if_due();
}

void Units::multiply(TileWork work) {
  for (size_t source = 0; source < rounded_.size() && target_.engine.f32_as_bf16; ++source) round_to_bf16(work, source);
  const std::optional<TileOp> rest = pool_.has_helper() ? take_half(work.op) : std::nullopt;
  const auto own = [&] { run_tile(work.op, work.memories, upcoming_); };
  if (!rest) return own();
  pool_.share(own, [&] { run_tile(*rest, work.memories); });
}

void Units::round_to_bf16(TileWork& work, size_t source) {
  auto& [op, memories] = work;
  if (op.sources[source].format != Format::F32) return;
  TileOp copy{.rank = op.rank,
              .extents = op.extents,
              .result = {Format::Bf16},
              .sources = {op.sources[source]},
              .source_count = 1};
  int64_t bytes = size_bytes(Format::Bf16);
  for (int axis = op.rank; axis-- > 0;) {
    if (op.sources[source].strides[axis] == 0) {
      copy.extents[axis] = 1;
    } else {
      copy.result.strides[axis] = bytes;
      bytes *= op.extents[axis];
    }
  }
  rounded_[source].resize(bytes);
  run_tile(copy, {rounded_[source].data(), {memories.sources[source]}});
  op.sources[source] = copy.result;
  memories.sources[source] = rounded_[source].data();
}

}  // namespace tilecast::values
