// What one compilation holds between its stages. pipeline.cpp runs the stages on each part, and this puts the results
// together.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/allocate/dram.h"
#include "compiler/flow/flow.h"
#include "compiler/ir/precise_values.h"
#include "compiler/ir/schedule.h"
#include "compiler/optimise/share_constants.h"
#include "compiler/options.h"
#include "compiler/retries.h"
#include "compiler/stage_runner.h"

namespace tilecast {

// A graph without control flow, which becomes one block of commands.
struct Part {
  const Graph& graph;
  StageRunner run;
  std::string role;  // the same in each of an entry's buckets
  std::string name;
  int32_t stage = 0;
  size_t entry = 0;
  bool opens_entry = false;
  Chooser chooser;
  OpGraph fused;
  double floor_ns = 0;
};

class Compilation {
 public:
  // Checks the options, and cuts the model into parts.
  Compilation(const Module& module, const Target& target, const CompileOptions& options);

  std::vector<Part>& parts() { return parts_; }
  const PreciseValues& precise() const { return precise_; }
  // Makes the part's entry as one optimised graph. Empty, unless it was cut into several.
  std::function<Graph()> whole_entry(const Part& part) const;
  Graph share_constants(const Part& part, Graph optimised);
  std::vector<std::vector<const OpGraph*>> fused_by_stage() const;

  // An attempt gives the parts their plans in order, each as if its stage were the first.
  ShardingContext begin_attempt(const DramRetries& retry);
  // The part takes the plan of an earlier one that does the same work, unless the user has decided for it.
  bool add_repeated_plan(Part& part, ShardingContext& shardings);
  MemoryPlan& add_plan() { return plans_.emplace_back(); }
  const DramImage& end_attempt();

  // Then they get their blocks of commands, in order.
  MemoryPlan& plan_of(const Part& part) { return plans_[&part - parts_.data()]; }
  bool add_repeated_block(const Part& part);
  void add_block(const Part& part, Schedule schedule);
  Executable finish(const std::string& timing_only);

 private:
  const Module& module_;
  const Target& target_;
  const CompileOptions& options_;
  std::vector<Flow> flows_;
  StageRunner runner_;
  std::vector<Part> parts_;
  PreciseValues precise_;
  ConstantPool constants_;
  std::vector<const OpGraph*> fused_;
  std::vector<MemoryPlan> plans_;
  DramImage dram_;
  std::vector<Entry> hand_overs_;
  std::vector<Schedule> schedules_;
  std::vector<Entry> blocks_;
};

}  // namespace tilecast
