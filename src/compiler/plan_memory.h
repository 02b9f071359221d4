// Runs the stages from partition to memory allocation, again with tighter limits for as long as some memory overflows.
#pragma once

#include <vector>

#include "compiler/allocate/dram.h"
#include "compiler/ir/op_graph.h"
#include "compiler/pipeline.h"
#include "compiler/stage_runner.h"
#include "compute_library/library.h"

namespace tilecast {

struct FusedGraph {
  OpGraph graph;
  StageRunner run;
  bool is_step = false;  // of an entry with control flow
};

struct MemoryPlans {
  std::vector<MemoryPlan> plans;  // one for each graph
  DramImage dram;
};

// A model that does not fit DRAM is refused, with the number of devices that would do.
MemoryPlans plan_memory(const std::vector<FusedGraph>& graphs, const CompileOptions& options, ComputeLibrary& library);

}  // namespace tilecast
