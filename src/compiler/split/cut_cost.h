// What it takes to run one op in pieces of some size: shared memory, transfers, and time.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "compiler/split/cut.h"

namespace tilecast {

struct Trial {
  Cut cut;
  double time_ns = std::numeric_limits<double>::infinity();  // with the price of its traffic
  double excess = 1;                                         // above 1, a piece overfills some memory by this factor

  double merit() const { return time_ns * std::max(excess, 1.0); }
};

class CutCost {
 public:
  CutCost(const Kernel& kernel, const CutLimits& limits, const Target& target);

  double pieces(const Shape& part) const;
  // Whether partial sums pass from piece to piece.
  bool cuts_sums(const Shape& part) const;
  int64_t partial_bytes(const Shape& part) const;
  // Of staged operands and partial sums, over the room for them.
  double shared_excess(const Shape& part) const;
  // What DRAM moves for one piece's patch of an operand.
  double moved_bytes(const Access& access, const Shape& part) const;
  // The better order of the pieces, if the engines take so long over them all. `wasted_ns` is what the engines' shares
  // add to the fetch of a piece's weights.
  Trial with_transfers(const Shape& part, double engines_ns, double wasted_ns = 0) const;

 private:
  double time_ns(const Shape& part, const Shape& order, double engines_ns, double wasted_ns) const;
  bool has_room_for_sums(const Shape& part) const;

  const Kernel& kernel_;
  const CutLimits& limits_;
  const Target& target_;
  bool weights_stay_;  // they all fit one scratchpad
  std::vector<Shape> orders_;
};

}  // namespace tilecast
