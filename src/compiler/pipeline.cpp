#include "compiler/pipeline.h"

#include "compiler/codegen/codegen.h"
#include "compiler/flow/join_steps.h"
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

// An entry of one block. Dependencies come after addresses, since reusing an address makes one.
Entry generate_block(const FusedGraph& fused, MemoryPlan plan, const Target& target) {
  const Dependencies dependencies =
      fused.run("7-dependencies", [&] { return find_dependencies(plan.list, plan.allocation); });
  const Schedule schedule =
      fused.run("8-schedule-commands", [&] { return schedule_commands(plan.list, dependencies, target); });
  Entry entry = generate_entry(std::move(plan), schedule, target);
  entry.compulsory_bytes = compulsory_bytes(fused.graph);
  return entry;
}

// Counts were compiled as outputs of their own.
void bind_counts(const std::vector<Graph::Count>& counts, Entry& entry) {
  const size_t own = entry.outputs.size() - counts.size();
  for (size_t at = 0; at < counts.size(); ++at) {
    entry.outputs[counts[at].output].count = {counts[at].axis, entry.outputs[own + at].address};
  }
  entry.outputs.resize(own);
}

}  // namespace

Executable compile(const Module& module, const Target& target, const CompileOptions& options) {
  check_devices(options.devices, target);
  Executable executable{
      .target = target, .devices = options.devices, .precision = options.precision.value_or(target.float16)};
  if (options.timing_only) executable.timing_only = "it was compiled without its weights";
  const StageRunner runner(options.dump, options.poll);
  ComputeLibrary library(target, options.optimisations.unit_overlap);
  Quantiser quantiser(target, options);

  std::vector<Flow> flows;
  std::vector<FusedGraph> graphs;
  for (const Module::Entry& entry : module.entries) {
    const StageRunner for_entry = module.entries.size() == 1 ? runner : runner.within(entry.name);
    const std::vector<Flow::Step>& steps = flows.emplace_back(lay_out_flow(entry.graph, entry.name)).steps;
    if (steps.size() > 1 && options.calibration) {
      fail(ErrorKind::Unsupported, "a model with a branch or a loop cannot be calibrated. Choose a 16-bit precision");
    }
    for (size_t at = 0; at < steps.size(); ++at) {
      const Graph* graph = std::get_if<Graph>(&steps[at].work);
      if (graph == nullptr) continue;
      const StageRunner run = steps.size() == 1 ? for_entry : for_entry.within(fmt::format("block-{}", at));
      const Graph optimised =
          run("1a-optimise", [&] { return place_on_host(quantiser.quantise(optimise(*graph)), options.host, target); });
      const auto fused = [&] {
        return order_depth_first(fuse(optimised, quantiser.float_precision(), library, options.optimisations.fusion));
      };
      graphs.push_back({run("1b-fuse", fused), run, steps.size() > 1});
    }
  }
  if (executable.timing_only.empty()) executable.timing_only = quantiser.timing_only();
  // All graphs get their addresses together, since they share DRAM.
  MemoryPlans memory = plan_memory(graphs, options, library);
  size_t next = 0;
  for (size_t at = 0; at < flows.size(); ++at) {
    std::vector<Entry> parts;
    for (const Flow::Step& step : flows[at].steps) {
      if (!std::holds_alternative<Graph>(step.work)) continue;
      parts.push_back(generate_block(graphs[next], std::move(memory.plans[next]), target));
      ++next;
    }
    Entry& entry = executable.entries.emplace_back(join_steps(flows[at], parts, target));
    bind_counts(module.entries[at].graph.counts, entry);
    entry.name = module.entries[at].name;
  }
  return runner("9-codegen", [&] { return Code{link(std::move(executable), std::move(memory.dram))}; }).executable;
}

Executable compile(const Graph& graph, const Target& target, const CompileOptions& options) {
  return compile(Module{{{"main", graph}}}, target, options);
}

}  // namespace tilecast
