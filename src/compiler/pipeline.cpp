#include "compiler/pipeline.h"

#include <utility>

#include "compiler/allocate/allocate.h"
#include "compiler/bufferize/bufferize.h"
#include "compiler/compilation.h"
#include "compiler/dependencies/dependencies.h"
#include "compiler/floor.h"
#include "compiler/fuse/fuse.h"
#include "compiler/host/place_on_host.h"
#include "compiler/optimise/optimise.h"
#include "compiler/partition/partition.h"
#include "compiler/quantise/quantise.h"
#include "compiler/schedule_commands/schedule_commands.h"
#include "compiler/schedule_ops/schedule_ops.h"
#include "compiler/split/split.h"
#include "compiler/tile/tile.h"

namespace tilecast {

Executable compile(const Module& module, const Target& target, const CompileOptions& options) {
  Compilation all(module, target, options);
  ComputeLibrary library(target, options.optimisations.unit_overlap);
  Quantiser quantiser(target, options, compile);
  for (Part& part : all.parts()) {
    const StageRunner& run = part.run;
    if (part.opens_entry) quantiser.begin_entry(all.whole_entry(part));
    Graph graph = run("1a-optimise", [&] { return optimise(part.graph, run.within("1a-passes")); });
    graph = all.share_constants(part, std::move(graph));
    graph = run("1a-quantise", [&] { return quantiser.quantise(std::move(graph), all.precise()); });
    graph = run("1a-to-host", [&] { return place_on_host(std::move(graph), options.host, target); });
    const Format floats = quantiser.float_precision();
    const bool merges = options.optimisations.fusion;
    part.fused = run("1b-fuse", [&] { return fuse(std::move(graph), floats, library, merges, all.precise()); });
  }
  // Parts share DRAM, so they fit or overflow together.
  DramRetries dram_retry(target, options.mesh(), all.fused_by_stage());
  do {
    ShardingContext shards = all.begin_attempt(dram_retry);
    for (Part& part : all.parts()) {
      if (all.add_repeated_plan(part, shards)) continue;
      const StageRunner& run = part.run;
      const OpGraph sharded = run("1c-partition", [&] { return partition(part.fused, library, shards, part.chooser); });
      MemoryPlan& plan = all.add_plan();
      PieceGraph pieces;
      SramRetries retry(target, options.optimisations, part.chooser);
      do {
        if (retry.has_new_grouping()) {
          pieces = run("2-split", [&] { return split(sharded, retry.grouping(), library, part.chooser); });
          pieces = run("3-tile", [&] { return tile(std::move(pieces), library, part.chooser); });
          pieces = run("4-schedule-ops", [&] { return schedule_ops(std::move(pieces)); });
        }
        plan.list = run("5-bufferize", [&] { return bufferize(pieces, target, shards.devices, retry.buffering()); });
        plan.allocation = run("6-allocate", [&] { return allocate(plan.list, target); });
      } while (retry.is_needed(pieces, plan));
      part.floor_ns = floor_ns(part.fused, pieces, target, shards.devices);
    }
  } while (dram_retry.is_needed(all.end_attempt()));
  // Dependencies come after addresses, since reusing an address makes one.
  for (const Part& part : all.parts()) {
    if (all.add_repeated_block(part)) continue;
    const MemoryPlan& plan = all.plan_of(part);
    const auto before = part.run("7-dependencies", [&] { return find_dependencies(plan.list, plan.allocation); });
    all.add_block(part, part.run("8-schedule-commands", [&] { return schedule_commands(plan.list, before, target); }));
  }
  return all.finish(quantiser.timing_only());  // 9-codegen
}

Executable compile(const Graph& graph, const Target& target, const CompileOptions& options) {
  Module module;
  module.entries.push_back({"main", graph});
  return compile(module, target, options);
}

}  // namespace tilecast
