// Predicts a program's time and workspace from its share and tile, without writing it, at the prices of isa/cost.h. The
// searches ask this, and the program that they choose is then played for its exact time.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "compute_library/library.h"
#include "compute_library/programs.h"
#include "isa/tile_op.h"

namespace tilecast {

inline constexpr double kDoesNotFitNs = std::numeric_limits<double>::infinity();

inline constexpr int64_t kTileAlignmentBytes = 64;

// An operand that does not is loaded once, into one copy.
bool changes_between_tiles(const Access& access, const Shape& share, const Shape& tile);
// The axis along which the first input's elements lie closest.
int lane_axis(const Kernel& kernel);

struct TileCost {
  double time_ns = 0;
  double ideal_ns = 0;  // if the tile could be pipelined with itself
  double excess = 0;    // above 1, the tile breaks the workspace or a limit of the instruction set by this factor
};

class TileCostModel {
 public:
  TileCostModel(const Target& target, const Kernel& kernel);

  TileCost cost(const Spread& spread, const Shape& tile) const;
  // How often the tile's Macs read an operand's element, per multiplication. 0 without a Mac.
  double reads_per_mac(const Shape& tile) const;
  // Cutting an axis at other than a multiple of this wastes lanes or MACs.
  int64_t alignment(int axis) const { return alignments_[axis]; }

  const Target& target() const { return target_; }
  const Kernel& kernel() const { return kernel_; }

 private:
  struct Loads;
  using Roles = std::vector<int64_t MacShape::*>;

  Roles roles_of(const Access& first, const Access& second, int skipped_axis, int depth_begin, int depth_end) const;
  double port_ns(const Access& access, const Spread& spread, const Shape& tile) const;
  Loads loads(size_t begin, size_t end, const Spread& spread, const Shape& tile) const;
  double pass_ns(const Shape& tile, int end_axis, Arithmetic op, bool strided, bool wide) const;
  double body_ns(const Shape& tile) const;
  double core_ns(const Shape& tile) const;
  double unpack_ns(const Shape& tile) const;
  TileCost contraction_cost(const Spread& spread, const Shape& tile) const;
  TileCost attention_cost(const Spread& spread, const Shape& tile) const;
  double excess(const Spread& spread, const Shape& tile) const;

  const Target& target_;
  const Kernel& kernel_;
  Temporaries temporaries_;
  AttentionOutline attention_;
  std::vector<Roles> macs_;  // each axis's part in each Mac of a turn
  Shape alignments_;
};

}  // namespace tilecast
