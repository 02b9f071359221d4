#include "tile_math/tile.h"

#include <bit>
#include <utility>

namespace tilecast::tile_math {

static_assert(std::endian::native == std::endian::little, "an immediate is the first bytes of its address");

Tile::Tile(const TileOp& op, const TileMemories& memories)
    : arithmetic(op.arithmetic),
      accumulate(op.accumulate),
      source_count(op.source_count),
      result(memories.result + op.result.address) {
  bases[kResult] = result;
  formats[kResult] = op.result.format;
  for (int axis = 0; axis < op.rank; ++axis) loops.push_back({op.extents[axis], {op.result.strides[axis]}});
  for (int index = 0; index < source_count; ++index) {
    const TileOperand& operand = op.sources[index];
    formats[kFirst + index] = operand.format;
    if (operand.immediate) {
      bases[kFirst + index] = reinterpret_cast<const std::byte*>(&operand.address);
      continue;
    }
    bases[kFirst + index] = memories.sources[index] + operand.address;
    for (int axis = 0; axis < op.rank; ++axis) loops[axis].strides[kFirst + index] = operand.strides[axis];
  }
}

void Tile::swap_first_and_second() {
  std::swap(bases[kFirst], bases[kSecond]);
  std::swap(formats[kFirst], formats[kSecond]);
  for (int level = 0; level < loops.size(); ++level) {
    std::swap(loops[level].strides[kFirst], loops[level].strides[kSecond]);
  }
}

}  // namespace tilecast::tile_math
