#include "tile_math/run_tile.h"

#include "tile_math/copy.h"
#include "tile_math/mac.h"
#include "tile_math/map.h"
#include "tile_math/reduce.h"
#include "tile_math/tile.h"

namespace tilecast {

void run_tile(const TileOp& op, const TileMemories& memories, std::span<const Upcoming> upcoming) {
  const tile_math::Tile tile(op, memories);
  switch (op.kind) {
    case TileKind::Load:
      return tile_math::load_window(tile, op.window_begin, op.window_end);
    case TileKind::Store:
      return tile_math::copy(tile);
    case TileKind::Mac:
      return tile_math::mac(tile, upcoming);
    case TileKind::Map:
      return tile_math::map(tile);
    case TileKind::Reduce:
      return tile_math::reduce(tile);
  }
}

}  // namespace tilecast
