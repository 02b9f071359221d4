#include "compiler/pipeline.h"

#include "compiler/codegen/codegen.h"
#include "compiler/fuse/fuse.h"
#include "compiler/optimise/optimise.h"
#include "compiler/plan_memory.h"
#include "compiler/quantise/quantise.h"
#include "compiler/schedule_ops/schedule_ops.h"

namespace tilecast {
namespace {

// The last stage's result, as the stage runner wants it.
struct Code {
  Executable executable;
};
std::string to_text(const Code& code) { return describe(code.executable, true); }
void verify(const Code& code) { check_structure(code.executable); }

void check_devices(int32_t devices, const Target& target) {
  if (devices >= 1 && devices <= target.device_link.max_devices) return;
  fail(ErrorKind::Input, "devices is {}, but {} takes from 1 to {}", devices, target.name,
       target.device_link.max_devices);
}

}  // namespace

Executable compile(const Module& module, const Target& target, const CompileOptions& options) {
  check_devices(options.devices, target);
  Executable executable{
      .target = target, .devices = options.devices, .precision = options.precision.value_or(target.float16)};
  if (options.timing_only) executable.timing_only = "it was compiled without its weights";
  const StageRunner runner(options.dump);
  ComputeLibrary library(target, options.optimisations.unit_overlap);
  Quantiser quantiser(target, options);

  std::vector<FusedGraph> graphs;
  for (const Module::Entry& entry : module.entries) {
    const StageRunner run = module.entries.size() == 1 ? runner : runner.within(entry.name);
    const Graph optimised = run("1a-optimise", [&] { return quantiser.quantise(optimise(entry.graph)); });
    const auto fused = [&] {
      return order_depth_first(fuse(optimised, quantiser.float_precision(), library, options.optimisations.fusion));
    };
    graphs.push_back({run("1b-fuse", fused), run});
  }
  if (executable.timing_only.empty()) executable.timing_only = quantiser.timing_only();
  // All entries get their addresses together, since they share DRAM.
  MemoryPlans memory = plan_memory(graphs, options, library);
  for (size_t at = 0; at < graphs.size(); ++at) {
    const StageRunner& run = graphs[at].run;
    MemoryPlan& plan = memory.plans[at];
    // Dependencies come after addresses, since reusing an address makes one.
    const Dependencies dependencies =
        run("7-dependencies", [&] { return find_dependencies(plan.list, plan.allocation); });
    const Schedule schedule =
        run("8-schedule-commands", [&] { return schedule_commands(plan.list, dependencies, target); });
    Entry& entry = executable.entries.emplace_back(generate_entry(std::move(plan), schedule, target));
    entry.name = module.entries[at].name;
    entry.compulsory_bytes = compulsory_bytes(graphs[at].graph);
  }
  return runner("9-codegen", [&] { return Code{link(std::move(executable), std::move(memory.dram))}; }).executable;
}

Executable compile(const Graph& graph, const Target& target, const CompileOptions& options) {
  return compile(Module{{{"main", graph}}}, target, options);
}

}  // namespace tilecast
