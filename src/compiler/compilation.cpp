#include "compiler/compilation.h"

#include <algorithm>
#include <utility>

#include "compiler/allocate/block_weights.h"
#include "compiler/codegen/codegen.h"
#include "compiler/draw_diagrams.h"
#include "compiler/floor.h"
#include "compiler/flow/hand_overs.h"
#include "compiler/flow/join_steps.h"
#include "compiler/flow/layouts.h"
#include "compiler/flow/spare_devices.h"
#include "compiler/optimise/optimise.h"
#include "compiler/pin_for_loops.h"
#include "compiler/repeats.h"
#include "executable/entries.h"
#include "graph/queries.h"
#include "support/text.h"

namespace tilecast {
namespace {

std::vector<Part> parts_of(const std::vector<Flow>& flows, const CompileOptions& options, const StageRunner& runner) {
  std::vector<Part> parts;
  for (const Flow& flow : flows) {
    const StageRunner run = flows.size() == 1 ? runner : runner.within(flow.name);
    const size_t earlier = parts.size();
    for (size_t at = 0; at < flow.steps.size(); ++at) {
      const Graph* graph = flow.steps[at].graph();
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

void report_decisions(std::vector<Part>& parts, const CompileOptions& options) {
  for (Part& part : parts) {
    part.chooser.check_all_taken();
    if (options.decided == nullptr || part.chooser.taken().empty()) continue;
    (*options.decided)[part.name] = std::move(part.chooser.taken());
  }
}

void add_diagrams(const std::vector<Part>& parts, const std::vector<MemoryPlan>& plans, std::vector<Entry>& entries) {
  std::vector<PlannedGraph> graphs;
  for (const Part& part : parts) graphs.push_back({&entries[part.entry], &part.fused, &plans[graphs.size()].list});
  draw_diagrams(graphs);
}

std::vector<Flow> checked_flows(const Module& module, const Target& target, const CompileOptions& options) {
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
  return lay_out_flows(module, target, options);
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

  friend std::string to_text(const Code& code) { return describe(code.executable, true); }
  friend void verify(const Code& code) { check_structure(code.executable); }
};

}  // namespace

Compilation::Compilation(const Module& module, const Target& target, const CompileOptions& options)
    : module_(module),
      target_(target),
      options_(options),
      flows_(checked_flows(module, target, options)),
      runner_(options.dump, options.poll),
      parts_(parts_of(flows_, options, runner_)),
      precise_(each(parts_, [](const Part& part) { return &part.graph; })),
      fused_(each(parts_, [](const Part& part) { return &part.fused; })) {}

std::function<Graph()> Compilation::whole_entry(const Part& part) const {
  if (flows_[part.entry].is_straight()) return {};
  return [&graph = module_.entries[part.entry].graph, run = part.run.without_dump()] { return optimise(graph, run); };
}

Graph Compilation::share_constants(const Part& part, Graph optimised) {
  if (flows_.size() == 1 && flows_.front().sizes.empty()) return optimised;
  return constants_.share(std::move(optimised), part.role);
}

std::vector<std::vector<const OpGraph*>> Compilation::fused_by_stage() const {
  std::vector<std::vector<const OpGraph*>> stages(parts_.back().stage + 1);
  for (const Part& part : parts_) stages[part.stage].push_back(&part.fused);
  return stages;
}

ShardingContext Compilation::begin_attempt(const DramRetries& retry) {
  plans_.clear();
  // Such an attempt is on more devices than the user has, and only serves the refusal's advice.
  if (retry.is_refusing()) {
    for (Part& part : parts_) {
      part.run = part.run.without_dump();
      part.chooser = Chooser();
    }
  }
  return retry.sharding();
}

bool Compilation::add_repeated_plan(Part& part, ShardingContext& shardings) {
  auto repeat = part.chooser.given().ops.empty() ? repeat_plan(fused_, plans_, shardings) : std::nullopt;
  if (!repeat) return false;
  part.floor_ns = parts_[repeat->repeats.value()].floor_ns;
  plans_.push_back(std::move(*repeat));
  return true;
}

const DramImage& Compilation::end_attempt() {
  pin_for_loops(flows_, plans_, target_);
  const int32_t chiplets_of_stage = options_.mesh().tensor * static_cast<int32_t>(target_.chiplets);
  for (const Part& part : parts_) plan_of(part).first_chiplet = part.stage * chiplets_of_stage;
  if (plans_.size() == 1 && plans_[0].list.ahead.empty()) block_weights(plans_[0].list, target_);
  dram_ = lay_out_dram(plans_, decision_programs(flows_));
  hand_overs_ = write_hand_overs(flows_, options_.mesh(), dram_);
  return dram_;
}

bool Compilation::add_repeated_block(const Part& part) {
  const std::optional<size_t> first = plan_of(part).repeats;
  if (!first) return false;
  blocks_.push_back(repeat_entry(plan_of(part), plans_[*first], schedules_[*first], blocks_[*first]));
  schedules_.emplace_back();
  return true;
}

void Compilation::add_block(const Part& part, Schedule schedule) {
  blocks_.push_back(generate_entry(plan_of(part), schedule, compulsory_bytes(part.fused), target_));
  blocks_.back().blocks.front().floor_ns = part.floor_ns;
  schedules_.push_back(std::move(schedule));
}

Executable Compilation::finish(const std::string& timing_only) {
  report_decisions(parts_, options_);
  Executable executable = empty_executable(target_, options_, timing_only);
  executable.entries = join_steps(flows_, blocks_, hand_overs_, dram_, target_, options_.mesh());
  add_diagrams(parts_, plans_, executable.entries);
  if (!options_.parallel && !options_.workload) use_spare_devices(executable, dram_);
  return runner_("9-codegen", [&] { return Code{link(std::move(executable), std::move(dram_))}; }).executable;
}

}  // namespace tilecast
