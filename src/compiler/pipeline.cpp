#include "compiler/pipeline.h"

#include <algorithm>
#include <functional>

#include "compiler/allocate/allocate.h"
#include "compiler/allocate/dram.h"
#include "compiler/bufferize/bufferize.h"
#include "compiler/codegen/codegen.h"
#include "compiler/dependencies/dependencies.h"
#include "compiler/draw_diagrams.h"
#include "compiler/floor.h"
#include "compiler/flow/hand_overs.h"
#include "compiler/flow/join_steps.h"
#include "compiler/flow/layouts.h"
#include "compiler/flow/spare_devices.h"
#include "compiler/fuse/fuse.h"
#include "compiler/host/place_on_host.h"
#include "compiler/optimise/optimise.h"
#include "compiler/optimise/share_constants.h"
#include "compiler/partition/partition.h"
#include "compiler/pin_for_loops.h"
#include "compiler/quantise/quantise.h"
#include "compiler/repeats.h"
#include "compiler/retries.h"
#include "compiler/schedule_commands/schedule_commands.h"
#include "compiler/schedule_ops/schedule_ops.h"
#include "compiler/split/split.h"
#include "compiler/stage_runner.h"
#include "compiler/tile/tile.h"
#include "executable/entries.h"
#include "graph/queries.h"
#include "support/text.h"

namespace tilecast {
namespace {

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

  // For attempts on more devices than the user has, which only serve a refusal's advice.
  void work_in_silence() {
    run = run.without_dump();
    chooser = Chooser();
  }
};

std::vector<Part> parts_of(const std::vector<Flow>& flows, const CompileOptions& options, const StageRunner& runner) {
  std::vector<Part> parts;
  for (const Flow& flow : flows) {
    const StageRunner run = flows.size() == 1 ? runner : runner.within(flow.name);
    const size_t earlier = parts.size();
    for (size_t at = 0; at < flow.steps.size(); ++at) {
      const Graph* graph = std::get_if<Graph>(&flow.steps[at].work);
      if (graph == nullptr) continue;
      const std::string block = fmt::format("block-{}", at);
      parts.push_back({*graph, flow.is_straight() ? run : run.within(block),
                       fmt::format("{}/{}", without_sizes(flow.name), block),
                       flow.is_straight() ? flow.name : fmt::format("{}/{}", flow.name, block), flow.steps[at].stage,
                       static_cast<size_t>(&flow - flows.data()), parts.size() == earlier});
    }
  }
  for (const auto& [name, given] : options.decisions) {
    const auto part = std::ranges::find(parts, name, &Part::name);
    if (part == parts.end()) {
      fail(ErrorKind::Input, "the decisions are for a graph '{}', which this model lacks; its first is '{}'",
           printable(name), printable(parts.front().name));
    }
    part->chooser = Chooser(given);
  }
  return parts;
}

template <typename Of>
auto each(const std::vector<Part>& parts, const Of& of) {
  std::vector<decltype(of(parts.front()))> results(parts.size());
  std::ranges::transform(parts, results.begin(), of);
  return results;
}

std::vector<std::vector<const OpGraph*>> fused_by_stage(const std::vector<Part>& parts) {
  std::vector<std::vector<const OpGraph*>> stages(parts.back().stage + 1);
  for (const Part& part : parts) stages[part.stage].push_back(&part.fused);
  return stages;
}

// Makes the part's entry as one graph, if it was cut into several.
std::function<Graph()> whole_entry(const Module& module, const std::vector<Flow>& flows, const Part& part) {
  if (flows[part.entry].is_straight()) return {};
  return [&graph = module.entries[part.entry].graph, run = part.run.without_dump()] { return optimise(graph, run); };
}

// The next part takes the plan of an earlier one that does the same work, unless the user has decided for it.
bool add_repeated_plan(std::vector<Part>& parts, const std::vector<const OpGraph*>& fused, ShardingContext& shardings,
                       std::vector<MemoryPlan>& plans) {
  Part& part = parts[plans.size()];
  auto repeat = part.chooser.given().ops.empty() ? repeat_plan(fused, plans, shardings) : std::nullopt;
  if (!repeat) return false;
  part.floor_ns = parts[repeat->repeats.value()].floor_ns;
  plans.push_back(std::move(*repeat));
  return true;
}

void move_to_stages(const std::vector<Part>& parts, int32_t chiplets_of_stage, std::vector<MemoryPlan>& plans) {
  for (size_t at = 0; at < parts.size(); ++at) plans[at].first_chiplet = parts[at].stage * chiplets_of_stage;
}

void report_decisions(std::vector<Part>& parts, const CompileOptions& options) {
  for (Part& part : parts) {
    part.chooser.check_all_taken();
    if (options.decided == nullptr || part.chooser.taken().ops.empty()) continue;
    (*options.decided)[part.name] = std::move(part.chooser.taken());
  }
}

void add_diagrams(const std::vector<Part>& parts, const std::vector<MemoryPlan>& plans, std::vector<Entry>& entries) {
  std::vector<PlannedGraph> graphs;
  for (const Part& part : parts) graphs.push_back({&entries[part.entry], &part.fused, &plans[graphs.size()].list});
  draw_diagrams(graphs);
}

void check_options(const Module& module, const Target& target, const CompileOptions& options) {
  const int64_t most = options.mesh().data > 1 ? kMaxDevices : target.device_link.max_devices;
  if (options.devices < 1 || options.devices > most) {
    fail(ErrorKind::Input, "devices is {}, but {} takes from 1 to {}", options.devices, target.name, most);
  }
  check_states(module);
  const auto has_control = [](const Module::Entry& entry) {
    return std::ranges::any_of(entry.graph.nodes, is_any_of<primitive::Control>);
  };
  if (options.calibration && std::ranges::any_of(module.entries, has_control)) {
    fail(ErrorKind::Unsupported, "a model with a branch or a loop cannot be calibrated. Choose a 16-bit precision");
  }
  if (options.parallel) check_layout(module, target, options);
}

Executable empty_executable(const Target& target, const CompileOptions& options, const std::string& timing_only) {
  const Mesh mesh = options.mesh();
  return {.target = target,
          .devices = options.devices,
          .precision = options.precision.value_or(target.float16),
          .timing_only = timing_only,
          .stages = mesh.pipeline,
          .replicas = mesh.data,
          .idle_devices = mesh.idle,
          .spreads_experts = mesh.expert};
}

// The last stage's result, as the stage runner wants it.
struct Code {
  Executable executable;
};
std::string to_text(const Code& code) { return describe(code.executable, true); }
void verify(const Code& code) { check_structure(code.executable); }

}  // namespace

Executable compile(const Module& module, const Target& target, const CompileOptions& options) {
  check_options(module, target, options);
  const Mesh mesh = options.mesh();
  const std::vector<Flow> flows = lay_out_flows(module, target, options);
  const StageRunner runner(options.dump, options.poll);
  ComputeLibrary library(target, options.optimisations.unit_overlap);
  Quantiser quantiser(target, options, compile);
  ConstantPool constants;
  std::vector<Part> parts = parts_of(flows, options, runner);
  const PreciseValues precise(each(parts, [](const Part& part) { return &part.graph; }));

  for (Part& part : parts) {
    const StageRunner& run = part.run;
    if (part.opens_entry) quantiser.begin_entry(whole_entry(module, flows, part));
    Graph graph = run("1a-optimise", [&] { return optimise(part.graph, run.within("1a-passes")); });
    if (flows.size() > 1 || !flows.front().sizes.empty()) graph = constants.share(std::move(graph), part.role);
    graph = run("1a-quantise", [&] { return quantiser.quantise(std::move(graph), precise); });
    graph = run("1a-to-host", [&] { return place_on_host(std::move(graph), options.host, target); });
    part.fused = run("1b-fuse", [&] {
      return fuse(graph, quantiser.float_precision(), library, options.optimisations.fusion, precise);
    });
  }

  // A stage's parts share DRAM, so they fit or overflow together. Each is planned as if its stage were the first.
  const std::vector<const OpGraph*> fused = each(parts, [](const Part& part) { return &part.fused; });
  std::vector<MemoryPlan> plans;
  DramImage dram;
  std::vector<Entry> hand_overs;
  DramRetries dram_retry(target, mesh, fused_by_stage(parts));
  do {
    ShardingContext shardings = dram_retry.sharding();
    plans.clear();
    for (Part& part : parts) {
      if (dram_retry.is_refusing()) part.work_in_silence();
      if (add_repeated_plan(parts, fused, shardings, plans)) continue;
      const StageRunner& run = part.run;
      const OpGraph sharded =
          run("1c-partition", [&] { return partition(part.fused, library, shardings, part.chooser); });
      MemoryPlan& plan = plans.emplace_back();
      PieceGraph pieces;
      SramRetries retry(target, options.optimisations, part.chooser);
      do {
        if (retry.has_new_grouping()) {
          pieces = run("2-split", [&] { return split(sharded, retry.grouping(), library, part.chooser); });
          pieces = run("3-tile", [&] { return tile(std::move(pieces), library, part.chooser); });
          pieces = run("4-schedule-ops", [&] { return schedule_ops(std::move(pieces)); });
        }
        plan.list = run("5-bufferize", [&] { return bufferize(pieces, target, shardings.devices, retry.buffering()); });
        plan.allocation = run("6-allocate", [&] { return allocate(plan.list, target); });
      } while (retry.is_needed(pieces, plan));
      part.floor_ns = floor_ns(part.fused, pieces, target, shardings.devices);
    }
    pin_for_loops(flows, plans, target);
    move_to_stages(parts, mesh.tensor * static_cast<int32_t>(target.chiplets), plans);
    dram = lay_out_dram(plans, decision_programs(flows));
    hand_overs = write_hand_overs(flows, mesh, dram);
  } while (dram_retry.is_needed(dram));
  report_decisions(parts, options);

  // Dependencies come after addresses, since reusing an address makes one.
  std::vector<Schedule> schedules(parts.size());
  std::vector<Entry> blocks;
  for (size_t at = 0; at < parts.size(); ++at) {
    const StageRunner& run = parts[at].run;
    MemoryPlan& plan = plans[at];
    if (const std::optional<size_t> first = plan.repeats) {
      blocks.push_back(repeat_entry(plan, plans[*first], schedules[*first], blocks[*first]));
      continue;
    }
    const auto before = run("7-dependencies", [&] { return find_dependencies(plan.list, plan.allocation); });
    schedules[at] = run("8-schedule-commands", [&] { return schedule_commands(plan.list, before, target); });
    blocks.push_back(generate_entry(plan, schedules[at], compulsory_bytes(*fused[at]), target));
    blocks.back().blocks.front().floor_ns = parts[at].floor_ns;
  }
  Executable executable = empty_executable(target, options, quantiser.timing_only());
  executable.entries = join_steps(flows, blocks, hand_overs, dram, target, mesh);
  add_diagrams(parts, plans, executable.entries);
  if (!options.parallel && !options.workload) use_spare_devices(executable, dram);
  return runner("9-codegen", [&] { return Code{link(std::move(executable), std::move(dram))}; }).executable;
}

Executable compile(const Graph& graph, const Target& target, const CompileOptions& options) {
  return compile(Module{{{"main", graph}}}, target, options);
}

}  // namespace tilecast
