// Decides, for one chiplet, which tensors live in shared memory and which runs of ops are done in passes.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "compiler/ir/decisions.h"
#include "compiler/ir/op_graph.h"
#include "compute_library/library.h"

namespace tilecast {

struct Group {
  std::vector<size_t> ops;
  Shape band;                       // the part of the last op's axes that one pass does, if there are several ops
  int64_t staging_bytes = 0;        // the shared memory that is left for its pieces
  std::vector<bool> keeps_weights;  // for each op, if there are several
};

struct GroupingLimits {
  int64_t shared_bytes = 0;
  bool residents = true;  // tensors may stay in shared memory between ops
  bool passes = true;
};

// The ops that touch one chiplet, in order.
struct ChipletOps {
  std::vector<size_t> ops;
  std::vector<std::pair<size_t, TensorId>> uses;  // of its tensors but the constants, each with a position in `ops`
};

// Sets `resident` for the chiplet's tensors, but not for those inside a group.
std::vector<Group> choose_groups(const OpGraph& graph, const ChipletOps& chiplet, const GroupingLimits& limits,
                                 ComputeLibrary& library, Chooser& chooser, std::vector<bool>& resident);

}  // namespace tilecast
