#include "compute_library/flat_steps.h"

#include <algorithm>

namespace tilecast {

int merged_axis(const Target& target, const Kernel& kernel, const Step& step, const Shape& tile) {
  const int inner = kernel.parallel_axes - 1;
  if (tile[inner] % target.engine.vector_alignment == 0 || tile[inner] == 1) return kNoAxis;
  // Only a tile of whole rows is sure to leave no gaps between them.
  if (tile[inner] != kernel.extents[inner] || kernel.folds_rows() || kernel.routing || step.per_row) return kNoAxis;
  int outer = inner - 1;
  while (outer >= 0 && tile[outer] == 1) --outer;
  if (outer < 0 || tile[outer] * tile[inner] > target.engine.max_tile_extent) return kNoAxis;

  const auto has_rows_end_to_end = [&](const Access& access) {
    const auto follows = [&](size_t from_end, int axis) {
      const Dim& dim = access.dims[access.dims.size() - from_end];
      return dim.axis == axis && dim.step == 1 && dim.tap == kNoAxis;
    };
    return access.dims.size() >= 2 && follows(1, inner) && follows(2, outer);
  };
  const bool reads_flat = std::ranges::all_of(step.sources, [&](const Term& term) {
    if (term.kind == Term::Kind::Step) return !kernel.body[term.value].per_row;
    return term.kind != Term::Kind::Input || has_rows_end_to_end(kernel.inputs[term.value]);
  });
  return reads_flat && (&step != &kernel.body.back() || has_rows_end_to_end(kernel.output)) ? outer : kNoAxis;
}

}  // namespace tilecast
