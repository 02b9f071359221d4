#include "kernels/kernels.h"

#include "kernels/copy.h"
#include "kernels/mac.h"
#include "kernels/map.h"
#include "kernels/reduce.h"
#include "kernels/tile.h"

namespace tilecast {

void run_tile(const TileOp& op, const TileMemories& memories) {
  const kernels::Tile tile(op, memories);
  switch (op.kind) {
    case TileKind::Load:
      return kernels::load_window(tile, op.window_begin, op.window_end);
    case TileKind::Store:
      return kernels::copy(tile);
    case TileKind::Mac:
      return kernels::mac(tile);
    case TileKind::Map:
      return kernels::map(tile);
    case TileKind::Reduce:
      return kernels::reduce(tile);
  }
}

}  // namespace tilecast
