#include "simulator/values/loans.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

namespace tilecast::values {
namespace {

// A smaller copy costs less than its bookkeeping, and shorter runs are better read side by side.
constexpr int64_t kLeastBytes = 4096;
constexpr int64_t kLeastRunBytes = 64;

ByteRange range_of(const TileOp& op, const TileOperand& operand) {
  ByteRange range{operand.address, operand.address + size_bytes(operand.format)};
  for (int axis = 0; axis < op.rank; ++axis) range.repeat(op.extents[axis], operand.strides[axis]);
  return range;
}

// Whether two axes make one loop with these strides for a source, and not with its own, or the other way round. The
// order of a sum can depend on that.
bool changes_loops(const TileOp& op, int source, const Axes& strides) {
  for (int outer = 0; outer < op.rank; ++outer) {
    for (int inner = 0; inner < op.rank; ++inner) {
      if (op.extents[outer] == 1 || op.extents[inner] == 1) continue;
      const auto joins = [&](const Axes& each) { return each[outer] == each[inner] * op.extents[inner]; };
      bool changes = joins(strides) != joins(op.sources[source].strides) && joins(op.result.strides);
      for (int other = 0; other < op.source_count && op.kind != TileKind::Mac; ++other) {
        changes = changes && (other == source || joins(op.sources[other].strides));
      }
      if (changes) return true;
    }
  }
  return false;
}

}  // namespace

void Loans::receive(const Copy& copy) {
  const int64_t address = copy.to - scratchpad_;
  const ByteRange reach = copy.written();
  const ByteRange range{address + reach.begin, address + reach.end};
  const Segment::Loop& runs = copy.outer;
  const bool is_dense = copy.inner.empty() && (runs.count == 1 || runs.destination_stride == copy.run_bytes);
  end(range, !is_dense);
  if (!is_dense || !copy.may_lend || copy.bytes() < kLeastBytes) return copy.run();
  if (runs.count == 1 || runs.source_stride == copy.run_bytes) {
    loans_[range.end] = {address, address, copy.from, copy.bytes(), copy.bytes()};
  } else if (copy.run_bytes >= kLeastRunBytes && runs.source_stride > copy.run_bytes) {
    loans_[range.end] = {address, address, copy.from, copy.run_bytes, runs.source_stride};
  } else {
    copy.run();
  }
}

void Loans::prepare(TileOp& op, TileMemories& memories) {
  if (loans_.empty()) return;
  for (int source = 0; source < op.source_count && op.kind != TileKind::Load; ++source) {
    if (op.sources[source].immediate) continue;
    const ByteRange range = range_of(op, op.sources[source]);
    if (touches(range) && !borrow(op, source, range, memories)) settle(range);
  }
  if (op.kind == TileKind::Store) return;
  const ByteRange range = range_of(op, op.result);
  if (touches(range)) end(range, op.accumulate || result_footprint(op).loops > 0);
}

void Loans::settle(ByteRange range) { end(range, true); }

const std::byte* Loans::largest_at(std::span<const int64_t> addresses) const {
  std::pair<int64_t, const std::byte*> largest;
  for (const int64_t address : addresses) {
    const auto next = loans_.upper_bound(address);
    if (next == loans_.end() || next->second.begin != address || next->first - address <= largest.first) continue;
    largest = {next->first - address, next->second.source_of(address)};
  }
  return largest.second;
}

bool Loans::touches(ByteRange range) const {
  if (loans_.empty() || range.end <= loans_.begin()->second.begin) return false;
  const auto next = loans_.upper_bound(range.begin);
  return next != loans_.end() && next->second.begin < range.end;
}

// Each axis must step either over whole runs or within one.
bool Loans::borrow(TileOp& op, int source, ByteRange range, TileMemories& memories) const {
  const auto& [loan_end, loan] = *loans_.upper_bound(range.begin);
  if (range.begin < loan.begin || range.end > loan_end) return false;
  TileOperand& operand = op.sources[source];
  Axes strides{};
  int64_t end_in_run = (operand.address - loan.origin) % loan.run_bytes + size_bytes(operand.format);
  for (int axis = 0; axis < op.rank; ++axis) {
    const int64_t stride = op.extents[axis] == 1 ? 0 : operand.strides[axis];
    if (stride < 0 || (stride > loan.run_bytes && stride % loan.run_bytes != 0)) return false;
    strides[axis] = stride < loan.run_bytes ? operand.strides[axis] : stride / loan.run_bytes * loan.source_stride;
    if (stride < loan.run_bytes) end_in_run += stride * (op.extents[axis] - 1);
  }
  if (end_in_run > loan.run_bytes || changes_loops(op, source, strides)) return false;
  memories.sources[source] = loan.source_of(operand.address);
  operand.address = 0;
  operand.strides = strides;
  return true;
}

void Loans::end(ByteRange range, bool settles) {
  for (auto next = loans_.upper_bound(range.begin); next != loans_.end() && next->second.begin < range.end;) {
    auto& [loan_end, loan] = *next;
    const int64_t last = std::min(range.end, loan_end);
    for (int64_t at = std::max(range.begin, loan.begin); settles && at < last;) {
      const int64_t bytes = std::min(last - at, loan.run_bytes - (at - loan.origin) % loan.run_bytes);
      std::memcpy(scratchpad_ + at, loan.source_of(at), bytes);
      at += bytes;
    }
    if (loan.begin < range.begin) loans_[range.begin] = loan;
    loan.begin = last;
    if (last < loan_end) return;
    next = loans_.erase(next);
  }
}

}  // namespace tilecast::values
