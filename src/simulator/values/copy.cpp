#include "simulator/values/copy.h"

#include <algorithm>
#include <cstdlib>

#include "isa/access.h"
#include "tile_math/copy.h"

namespace tilecast::values {
namespace {

using Loop = Segment::Loop;

// The bytes that one side reaches, counted from its first run.
ByteRange reach_of(int64_t run_bytes, const Loop& outer, std::span<const Loop> inner, int64_t Loop::*stride) {
  ByteRange range{0, run_bytes};
  range.repeat(outer.count, outer.*stride);
  for (const Loop& loop : inner) range.repeat(loop.count, loop.*stride);
  return range;
}

struct Resolver {
  const Memories& memories;
  Place source;
  Place destination;
  std::vector<Copy>& copies;

  void add(int64_t from, int64_t to, int64_t run_bytes, std::span<const Loop> loops) const {
    add(from, to, run_bytes, loops.empty() ? Loop{} : loops.front(), loops.subspan(loops.empty() ? 0 : 1));
  }

  void add(int64_t from, int64_t to, int64_t run_bytes, const Loop& outer, std::span<const Loop> inner) const {
    if (Copy{.run_bytes = run_bytes, .outer = outer, .inner = inner}.bytes() == 0) return;
    const ByteRange read = reach_of(run_bytes, outer, inner, &Loop::source_stride);
    const ByteRange written = reach_of(run_bytes, outer, inner, &Loop::destination_stride);
    const auto piece = memories.readable(source, from + read.begin, from + read.end);
    const auto room = memories.writable(destination, to + written.begin, to + written.end);
    const int64_t piece_bytes = std::ssize(piece);
    if (piece_bytes == read.end - read.begin) {
      return copies.push_back({room.data() - written.begin, piece.data() - read.begin, run_bytes, outer, inner,
                               memories.holds_weights(source, from + read.begin)});
    }
    // The source spans several pieces of DRAM, so it is cut up until each part lies in one.
    if (outer.count == 1 && inner.empty()) {
      add(from, to, piece_bytes, {});
      return add(from + piece_bytes, to + piece_bytes, run_bytes - piece_bytes, {});
    }
    for (int64_t i = 0; i < outer.count; ++i) {
      add(from + i * outer.source_stride, to + i * outer.destination_stride, run_bytes, inner);
    }
  }
};

}  // namespace

int64_t Copy::bytes() const {
  int64_t total = run_bytes * outer.count;
  for (const Loop& loop : inner) total *= loop.count;
  return total;
}

ByteRange Copy::written() const { return reach_of(run_bytes, outer, inner, &Loop::destination_stride); }

void Copy::run() const {
  if (inner.empty()) {
    return tile_math::copy_runs(to, outer.destination_stride, from, outer.source_stride, outer.count, run_bytes);
  }
  for (int64_t i = 0; i < outer.count; ++i) {
    Copy{to + i * outer.destination_stride, from + i * outer.source_stride, run_bytes, inner[0], inner.subspan(1)}
        .run();
  }
}

void resolve_segment(const Memories& memories, int32_t chiplet, const Segment& segment, int64_t source_shift,
                     int32_t engine, std::vector<Copy>& copies) {
  Address from = segment.source;
  from.offset += source_shift;
  const Address& to = segment.destination;
  const Resolver resolver{memories, {from.space, from.chiplet, engine}, {to.space, to.chiplet, engine}, copies};
  if (segment.loops.empty()) return resolver.add(from.offset, to.offset, segment.run_bytes, {});
  Loop outer = segment.loops.front();
  const auto inner = std::span(segment.loops).subspan(1);
  if (segment.count_word) outer.count = memories.word_within(chiplet, *segment.count_word, 0, outer.count, "count");
  if (!segment.offsets) return resolver.add(from.offset, to.offset, segment.run_bytes, outer, inner);
  const auto [words, max_offset, on_source, skips_negative] = *segment.offsets;
  for (int64_t i = 0; i < outer.count; ++i) {
    if (skips_negative && memories.word(chiplet, words + i * kControlWordBytes) < 0) continue;
    const int64_t offset = memories.word_within(chiplet, words + i * kControlWordBytes, 0, max_offset, "offset");
    resolver.add(from.offset + i * outer.source_stride + (on_source ? offset : 0),
                 to.offset + i * outer.destination_stride + (on_source ? 0 : offset), segment.run_bytes, inner);
  }
}

void split_copy(const Copy& copy, int64_t part_bytes, std::vector<Copy>& parts) {
  const Loop& outer = copy.outer;
  if (outer.count == 1 && copy.inner.empty()) {
    for (int64_t at = 0; at < copy.run_bytes; at += part_bytes) {
      parts.push_back({copy.to + at, copy.from + at, std::min(part_bytes, copy.run_bytes - at)});
    }
    return;
  }
  if (outer.count == 1) {
    return split_copy({copy.to, copy.from, copy.run_bytes, copy.inner[0], copy.inner.subspan(1)}, part_bytes, parts);
  }
  const ByteRange turn = reach_of(copy.run_bytes, {}, copy.inner, &Loop::destination_stride);
  if (std::abs(outer.destination_stride) < turn.end - turn.begin) return parts.push_back(copy);
  const int64_t turns_per_part = ceil_div(part_bytes, copy.bytes() / outer.count);
  for (int64_t i = 0; i < outer.count; i += turns_per_part) {
    Copy& part = parts.emplace_back(copy);
    part.to += i * outer.destination_stride;
    part.from += i * outer.source_stride;
    part.outer.count = std::min(turns_per_part, outer.count - i);
  }
}

}  // namespace tilecast::values
