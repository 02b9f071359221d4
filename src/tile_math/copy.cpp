#include "tile_math/copy.h"

#include <cstring>

namespace tilecast::tile_math {
namespace {

// A stretch of the inner loop whose cache lines are all still there for the next turn of the outer loop.
constexpr int64_t kStridedBlock = 256;

void copy_loops(const Tile& tile, int operand, const Loops& nest, const Offsets& start) {
  Loops loops = nest.simplified(kResult);
  int64_t run_bytes = size_bytes(tile.formats[kResult]);
  const bool dense = tile.is_dense(kResult, loops.innermost()) && tile.is_dense(operand, loops.innermost());
  if (dense) run_bytes *= loops.take_innermost().count;
  const Loop inner = loops.take_innermost();
  for_each_block(inner.count, dense ? inner.count : kStridedBlock, [&](int64_t first, int64_t count) {
    loops.for_each(inner.advance(start, first), [&](const Offsets& at) {
      copy_runs(tile.result + at[kResult], inner.strides[kResult], tile.source(operand, at), inner.strides[operand],
                count, run_bytes);
    });
  });
}

void fill_loops(const Tile& tile, Loops loops, const Offsets& start) {
  if (loops.count() == 0) return;
  // Without the first source's strides, more loops merge.
  for (int level = 0; level < loops.size(); ++level) loops[level].strides[kFirst] = 0;
  loops = loops.simplified(kResult);
  const int64_t element_bytes = size_bytes(tile.formats[kResult]);
  const std::byte* element = tile.bases[kSecond];
  const bool one_byte_repeated = std::equal(element + 1, element + element_bytes, element);
  if (!one_byte_repeated || !tile.is_dense(kResult, loops.innermost())) return copy_loops(tile, kSecond, loops, start);
  const int64_t run_bytes = loops.take_innermost().count * element_bytes;
  loops.for_each(start, [&](const Offsets& at) {
    std::memset(tile.result + at[kResult], std::to_integer<int>(*element), run_bytes);
  });
}

}  // namespace

void copy_runs(std::byte* to, int64_t to_stride, const std::byte* from, int64_t from_stride, int64_t count,
               int64_t run_bytes) {
  // With a constant size, the compiler turns the call into a few moves.
  const auto copy_each = [=](auto bytes) {
    for (int64_t run = 0; run < count; ++run) std::memmove(to + run * to_stride, from + run * from_stride, bytes);
  };
  switch (run_bytes) {
    case 1:
      return copy_each(std::integral_constant<size_t, 1>());
    case 2:
      return copy_each(std::integral_constant<size_t, 2>());
    case 4:
      return copy_each(std::integral_constant<size_t, 4>());
    case 8:
      return copy_each(std::integral_constant<size_t, 8>());
    case 16:
      return copy_each(std::integral_constant<size_t, 16>());
    default:
      return copy_each(run_bytes);
  }
}

void copy(const Tile& tile) { copy_loops(tile, kFirst, tile.loops, {}); }

void load_window(const Tile& tile, const Axes& begin, const Axes& end) {
  // Axis by axis, fills the slabs on both sides of the window and then narrows to the window.
  Loops inside = tile.loops;
  Offsets start{};
  for (int axis = 0; axis < inside.size(); ++axis) {
    const Loop whole = inside[axis];
    if (end[axis] - begin[axis] == whole.count) continue;
    inside[axis].count = begin[axis];
    fill_loops(tile, inside, start);
    inside[axis].count = whole.count - end[axis];
    fill_loops(tile, inside, whole.advance(start, end[axis]));
    if (begin[axis] == end[axis]) return;
    inside[axis].count = end[axis] - begin[axis];
    start = whole.advance(start, begin[axis]);
  }
  copy_loops(tile, kFirst, inside, start);
}

}  // namespace tilecast::tile_math
