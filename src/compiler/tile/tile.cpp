#include "compiler/tile/tile.h"

#include "compiler/tile/instalments.h"
#include "compiler/tile/join.h"
#include "compiler/tile/merge_exchanges.h"

namespace tilecast {
namespace {

std::shared_ptr<const Tiling> given_tiling(const Kernel& kernel, const std::string& op, const Shape& share,
                                           const Shape& tile, ComputeLibrary& library) {
  // An engine does all of a reduction, and takes paged sequences one at a time.
  Shape least_share = kernel.smallest_part();
  std::copy(kernel.extents.begin() + kernel.parallel_axes, kernel.extents.end(),
            least_share.begin() + kernel.parallel_axes);
  Chooser::check_part(op, "share", share, least_share, kernel.extents);
  Shape largest_tile = share;
  if (kernel.paging) largest_tile[attention::kSequences] = 1;
  Chooser::check_part(op, "tile", tile, kernel.smallest_part(), largest_tile);
  try {
    return library.tiling(kernel, share, tile);
  } catch (const Error& error) {
    refuse_decision(ErrorKind::Capacity, op, error.what());
  }
}

}  // namespace

PieceGraph tile(PieceGraph pieces, ComputeLibrary& library, Chooser& chooser) {
  chooser.restart(Search::Tiling);
  for (size_t index = 0; index < pieces.pieces.size(); ++index) {
    Kernel* kernel = pieces.graph.ops[index].kernel();
    if (kernel == nullptr || !kernel->runs_on_engines()) continue;
    // Only now, since merged axes no longer say which box of a tensor a part of the kernel touches.
    *kernel = coalesced(std::move(*kernel));
    pieces.pieces[index].tiling = library.tiling(*kernel);
  }
  merge_exchanges(pieces, library.target());
  align_shares(pieces, library);
  for (size_t index = 0; index < pieces.pieces.size(); ++index) {
    const Kernel* kernel = pieces.graph.ops[index].kernel();
    std::shared_ptr<const Tiling>& tiling = pieces.pieces[index].tiling;
    if (!tiling || kernel->routing) continue;  // its teams of engines follow from the routing
    const std::string& op = pieces.graph.layers[pieces.graph.ops[index].layer].name;
    const Answer::Fields found = {{"share", tiling->spread.share}, {"tile", tiling->tile}};
    const Answer::Fields wanted = chooser.choose(Search::Tiling, op, kernel->extents, found);
    if (wanted == found) continue;
    tiling = given_tiling(*kernel, op, wanted.at("share"), wanted.at("tile"), library);
    pieces.pieces[index].has_given_tiling = true;
  }
  join_pieces(pieces, library);
  cut_into_instalments(pieces, library);
  return pieces;
}

}  // namespace tilecast
