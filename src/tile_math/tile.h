// A tile op bound to memory: pointers in place of addresses, and loops in place of axes.
#pragma once

#include <array>
#include <span>

#include "tile_math/loops.h"
#include "tile_math/plane.h"
#include "tile_math/run_tile.h"

namespace tilecast::tile_math {

struct Tile {
  // An immediate is read from `op`, which must outlive the tile.
  Tile(const TileOp& op, const TileMemories& memories);

  Result result_plane(const Offsets& at, const Loop& rows, const Loop& columns) const {
    return {formats[kResult], result + at[kResult], rows.strides[kResult], columns.strides[kResult]};
  }
  Source source_plane(int operand, const Offsets& at, const Loop& rows, const Loop& columns) const {
    return {formats[operand], source(operand, at), rows.strides[operand], columns.strides[operand]};
  }
  const std::byte* source(int operand, const Offsets& at) const { return bases[operand] + at[operand]; }
  bool is_dense(int operand, const Loop& loop) const { return loop.strides[operand] == size_bytes(formats[operand]); }
  // Of the sources, apart from Select's condition.
  std::span<const Format> value_formats() const {
    return std::span(formats).subspan(kFirst, source_count).subspan(arithmetic == Arithmetic::Select ? 1 : 0);
  }
  void swap_first_and_second();

  Arithmetic arithmetic;
  bool accumulate;
  int source_count;
  Loops loops;
  std::byte* result;
  std::array<const std::byte*, kOperands> bases{};
  std::array<Format, kOperands> formats{};
};

}  // namespace tilecast::tile_math
