// The pieces of a matmul or a convolution. Its rows, columns and depth trade against each other, so a descent along one
// axis at a time stops far from the best. This ranks all their combinations by a quick formula, and times the best few.
#pragma once

#include "compiler/split/cut_cost.h"
#include "compute_library/tile_cost.h"

namespace tilecast {

class ProductCuts {
 public:
  static bool suits(const Kernel& kernel);

  ProductCuts(const Kernel& kernel, const CutCost& cost, ComputeLibrary& library);

  // Whether the whole op leaves MACs idle, or reads parts of bursts, only so that each engine's weights fit.
  bool is_cramped() const;
  // The best cut found, or `known` if none is clearly better.
  Cut improve(const Trial& known) const;

 private:
  using Ladder = std::vector<Shape>;

  Ladder ladder(const AxisList& axes, bool is_outer_first) const;
  double quick_piece_ns(const Shape& part, int64_t weights_limit_bytes) const;
  double all_pieces_ns(const Shape& part, double piece_ns) const;
  Trial with_best_rows(Shape part, const Ladder& rows, double bound_ns) const;
  Trial timed(const Shape& part) const;

  const Kernel& kernel_;
  const CutCost& cost_;
  ComputeLibrary& library_;
  const Target& target_;
  TileCostModel model_;
  AxisList rows_;
  AxisList columns_;  // and the batch: all that the second input uses
  AxisList depth_;
};

}  // namespace tilecast
