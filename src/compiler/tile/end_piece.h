// The ways to cut one piece into slices that read its copies as they lie, and what each slice takes.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/ir/piece_graph.h"
#include "compiler/tile/stints.h"
#include "compute_library/tile_cost.h"

namespace tilecast {

struct Slice {
  Box box;
  double engines_ns = 0;
};

struct Instalment {
  Op op;
  std::shared_ptr<const Tiling> tiling;
};

// A piece at one end of a chiplet's work.
class EndPiece {
 public:
  // `moves` says for each operand whether the piece waits for its transfer.
  EndPiece(const Op& op, const Tiling& tiling, std::vector<bool> moves, TensorId partial, ComputeLibrary& library)
      : op_(op),
        kernel_(*op.kernel()),
        tiling_(tiling),
        moves_(std::move(moves)),
        partial_(partial),
        library_(library) {}

  Slice whole() const { return {Box::whole(kernel_.extents), tiling_.spread.time_ns}; }

  // Finds the axes along which it can be cut, and what one more command costs along each.
  void try_axes(bool may_cut_sums);
  // The ways to cut a slice along one axis. Times that are not known yet are guessed.
  std::vector<std::vector<Slice>> cuts_of(const Slice& slice, size_t most_parts);
  Stint stint_of(const Slice& slice) const;
  bool starts_sums(const Box& box) const;
  // Writes the slice's program, and replaces the guess at its time. Returns whether that was still to do.
  bool time(Slice& slice);
  // Of a slice that was timed.
  Instalment take(const Slice& slice) { return std::move(made_.at(slice.box).value()); }

 private:
  struct Axis {
    int axis = 0;
    int64_t unit = 1;
    double extra_ns = 0;
  };
  // Nothing if it could not read the whole piece's copies.
  std::optional<Instalment> make(const Box& box) const;
  // A thin slice may leave most of the array idle.
  double least_ns(const Box& box) const;
  bool ends_sums(const Box& box) const;
  // The instalments together must fill each copy, since the next piece may read it.
  bool leaves_gaps(int axis) const;
  // A program takes the strides of its weights from its share, and all engines find theirs at one offset.
  bool lies_alike(const Access& all, const Access& part, const Shape& share) const;

  const Op& op_;
  const Kernel& kernel_;
  const Tiling& tiling_;
  std::vector<bool> moves_;
  TensorId partial_;  // for its sums, if they are cut
  ComputeLibrary& library_;
  std::optional<TileCostModel> model_;
  std::vector<Axis> axes_;
  std::map<Box, std::optional<Instalment>> made_;
};

}  // namespace tilecast
