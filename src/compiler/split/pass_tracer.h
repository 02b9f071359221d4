// Follows one pass backwards through a group, from its last op, to find the part of each op that the pass needs.
//
// The rows that two passes both read, their *halo*, are computed by the first and kept for the second.
#pragma once

#include <map>
#include <optional>

#include "compiler/ir/op_graph.h"

namespace tilecast {

class PassTracer {
 public:
  // Of a tensor inside the group: the box that the pass reads, which is what it was left and what it computes.
  struct Band {
    Box read;
    std::optional<Box> halo;
    std::optional<Box> fresh;
  };

  // The pass before, if any, must have traced each op before this one does.
  PassTracer(const OpGraph& graph, const PassTracer* previous) : graph_(graph), previous_(previous) {}

  // The part of the last op inside `box`, or of an earlier op that the pass needs, if it needs any.
  Op trace(const Op& op, const Box& box);
  std::optional<Op> trace(const Op& op);
  // The box of each tensor that the ops traced so far touch, but for the last op's result.
  const std::map<TensorId, Box>& needs() const { return needs_; }
  // Null unless the pass reads the tensor, and an op that writes it has been traced.
  const Band* band_of(TensorId tensor) const;

 private:
  const OpGraph& graph_;
  const PassTracer* previous_;
  std::map<TensorId, Box> needs_;
  std::map<TensorId, Band> bands_;
};

}  // namespace tilecast
