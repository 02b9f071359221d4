// A map works through the tile in blocks that fit the first-level cache. Operands that are not plain fp32 pass through
// a buffer there, so that memory is read once and written once whatever the formats and strides.
#include "tile_math/map.h"

#include <cstdlib>

#include "support/shape.h"
#include "tile_math/copy.h"
#include "tile_math/floats.h"
#include "tile_math/integers.h"
#include "tile_math/simd/elementwise.h"

namespace tilecast::tile_math {
namespace {

// A transposing block covers whole cache lines in both directions.
constexpr int64_t kTransposingColumns = 32;

bool works_on_floats(const Tile& tile) {
  if (std::ranges::any_of(tile.value_formats(), is_float)) return true;
  // This gives the same result sooner, as long as the value is rounded at most once.
  if (tile.arithmetic == Arithmetic::Sub && is_float(tile.formats[kResult])) {
    return std::ranges::all_of(tile.value_formats(), [](Format format) { return size_bytes(format) == 1; });
  }
  return tile.arithmetic == Arithmetic::Convert && is_float(tile.formats[kResult]) &&
         (size_bytes(tile.formats[kFirst]) <= 2 ||
          (tile.formats[kFirst] == Format::I32 && tile.formats[kResult] == Format::F32));
}

// The loop along which a source that is strided along the columns lies closer together, or -1.
int transposing_level(const Tile& tile, const Loops& outer, const Loop& columns) {
  for (int operand = kFirst; operand <= tile.source_count; ++operand) {
    int best = -1;
    int64_t nearest = std::abs(columns.strides[operand]);
    if (nearest <= size_bytes(tile.formats[operand])) continue;
    for (int level = 0; level < outer.size(); ++level) {
      const int64_t distance = std::abs(outer[level].strides[operand]);
      if (distance == 0 || distance >= nearest) continue;
      best = level;
      nearest = distance;
    }
    if (best >= 0) return best;
  }
  return -1;
}

struct Walk {
  Loops outer;
  Loop rows;
  Loop columns;
  Size block;
};

Walk choose_walk(const Tile& tile) {
  Walk walk{.outer = tile.loops.simplified(kResult)};
  walk.columns = walk.outer.take_innermost();
  const int level = transposing_level(tile, walk.outer, walk.columns);
  walk.rows = level >= 0 ? walk.outer.take(level) : walk.outer.take_innermost();
  int64_t most_columns = kBlockFloats;
  if (walk.columns.count < kShortRow && walk.rows.count > walk.columns.count) {
    std::swap(walk.rows, walk.columns);
    most_columns = kBlockFloats / kShortRow;
  } else if (level >= 0) {
    most_columns = std::max(kTransposingColumns, kBlockFloats / round_up(walk.rows.count, kTransposingColumns));
  }
  walk.block.columns = std::min(walk.columns.count, most_columns);
  walk.block.rows = kBlockFloats / walk.block.columns;
  return walk;
}

void map_block(const Tile& tile, const Walk& walk, const Offsets& at, Size size) {
  alignas(64) float buffers[kOperands][kBlockFloats];
  const Result result = tile.result_plane(at, walk.rows, walk.columns);
  const bool writes_floats = result.format == Format::F32 && result.has_dense_rows();
  const Result floats = writes_floats ? result : float_plane(buffers[kResult], size.columns);
  if (tile.arithmetic == Arithmetic::Convert) {
    const Source source = tile.source_plane(kFirst, at, walk.rows, walk.columns);
    if (source.format == Format::F32 && source.has_dense_rows() && source.data != result.data) {
      return narrow(source, size, result);
    }
    widen(source, size, floats);
  } else {
    std::array<Source, 3> sources;
    for (int operand = kFirst; operand <= tile.source_count; ++operand) {
      sources[operand - kFirst] =
          as_floats(tile.source_plane(operand, at, walk.rows, walk.columns), size, buffers[operand]);
    }
    simd::apply(tile.arithmetic, sources, size, floats);
  }
  if (!writes_floats) narrow(floats, size, result);
}

// Whether the bits can move as they are, and there is no transposition that SIMD code would do faster.
bool is_plain_copy(const Tile& tile) {
  const Format format = tile.formats[kResult];
  if (tile.arithmetic != Arithmetic::Convert || tile.formats[kFirst] != format) return false;
  if (!is_float(format)) return format != Format::Bool;
  return is_vector_format(format) && tile.is_dense(kFirst, tile.loops.simplified(kResult).innermost());
}

}  // namespace

void map(const Tile& tile) {
  if (is_plain_copy(tile)) return copy(tile);
  if (!works_on_floats(tile)) return map_integers(tile);
  const Walk walk = choose_walk(tile);
  walk.outer.for_each({}, [&](const Offsets& start) {
    for_each_block(walk.columns.count, walk.block.columns, [&](int64_t column, int64_t columns) {
      for_each_block(walk.rows.count, walk.block.rows, [&](int64_t row, int64_t rows) {
        map_block(tile, walk, walk.rows.advance(walk.columns.advance(start, column), row), {rows, columns});
      });
    });
  });
}

}  // namespace tilecast::tile_math
