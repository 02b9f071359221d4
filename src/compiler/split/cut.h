// Chooses the pieces of one op: small enough for SRAM, and otherwise for the least time and DRAM traffic.
#pragma once

#include <cstdint>
#include <vector>

#include "compute_library/library.h"

namespace tilecast {

struct CutLimits {
  std::vector<bool> staged;        // for each operand: it is copied between DRAM and shared memory, piece by piece
  std::vector<bool> crosses_host;  // for each operand: no other work hides its way from the host, or to it
  int64_t staging_bytes = 0;
  bool weights_are_late = false;  // no earlier work hides the fetch of its weights
  // As in a Piece. The first fetch or the last store can then be mostly hidden, by instalments.
  bool opens = false;
  bool closes = false;
};

struct Cut {
  Shape part;
  Shape order;  // the axes, from the one that changes least often between pieces; reduction axes come last
};

Cut choose_cut(const Kernel& kernel, const CutLimits& limits, ComputeLibrary& library);

// Above 1, pieces of this size overfill some memory by that factor.
double excess_of(const Kernel& kernel, const Shape& part, const CutLimits& limits, ComputeLibrary& library);

std::vector<Box> boxes_of(const Shape& extents, const Cut& cut);

}  // namespace tilecast
