#include "compiler/tile/tile.h"

namespace tilecast {

PieceGraph tile(PieceGraph pieces, ComputeLibrary& library) {
  for (size_t index = 0; index < pieces.pieces.size(); ++index) {
    Kernel* kernel = pieces.graph.ops[index].kernel();
    if (kernel == nullptr || !kernel->runs_on_engines()) continue;
    // Only now, since merged axes no longer say which box of a tensor a part of the kernel touches.
    *kernel = coalesced(std::move(*kernel));
    pieces.pieces[index].tiling = library.tiling(*kernel);
  }
  return pieces;
}

}  // namespace tilecast
