#include "compiler/plan_memory.h"

#include <algorithm>
#include <array>

#include "compiler/bufferize/bufferize.h"
#include "compiler/flow/join_steps.h"
#include "compiler/partition/partition.h"
#include "compiler/schedule_ops/schedule_ops.h"
#include "compiler/split/split.h"
#include "compiler/tile/tile.h"

namespace tilecast {
namespace {

// When an SRAM is overfull, planning starts again: with less prefetch, then with more in DRAM.
constexpr auto kEagerness = std::to_array({1.0, 0.6, 0.0});
constexpr auto kSharedMemoryShares = std::to_array({0.98, 0.85, 0.7, 0.5, 0.3});

class Planner {
 public:
  Planner(const std::vector<FusedGraph>& graphs, const Optimisations& optimisations, ComputeLibrary& library)
      : graphs_(graphs), optimisations_(optimisations), library_(library), target_(library.target()) {}

  MemoryPlans plan(ShardingContext context, bool dump) {
    MemoryPlans result;
    for (const FusedGraph& fused : graphs_) {
      const StageRunner run = dump ? fused.run : fused.run.without_dump();
      const OpGraph sharded = run("1c-partition", [&] { return partition(fused.graph, library_, context); });
      result.plans.push_back(plan_sram(sharded, context.devices, run));
    }
    const bool decides = std::ranges::any_of(graphs_, &FusedGraph::is_step);
    result.dram = lay_out_dram(result.plans, decides ? decision_programs() : std::vector<Program>());
    return result;
  }

  bool fits(const MemoryPlans& planned) const { return planned.dram.size_bytes() <= target_.usable_dram_bytes(); }

  [[noreturn]] void refuse(const DramImage& dram, int32_t devices) {
    const int64_t usable = target_.usable_dram_bytes() * target_.chiplets;
    const int64_t needed = dram.size_bytes() * target_.chiplets;
    fail(ErrorKind::Capacity,
         "the model does not fit DRAM: it needs {} ({} bytes) on each device, and {} has {} usable. {}",
         bytes_text(needed), needed, target_.name, bytes_text(usable), remedy(dram, devices));
  }

 private:
  MemoryPlan plan_sram(const OpGraph& graph, int32_t devices, const StageRunner& run) {
    Allocation::Pool overfull;
    for (const double share : kSharedMemoryShares) {
      const GroupingLimits limits{static_cast<int64_t>(share * static_cast<double>(target_.shared_bytes())),
                                  share != kSharedMemoryShares.back(), optimisations_.grouping};
      PieceGraph pieces = run("2-split", [&] { return split(graph, limits, library_); });
      pieces = run("3-tile", [&] { return tile(std::move(pieces), library_); });
      pieces = run("4-schedule-ops", [&] { return schedule_ops(std::move(pieces)); });
      for (const double eagerness : kEagerness) {
        const BufferingLimits buffering{eagerness, optimisations_.prefetch};
        CommandList list = run("5-bufferize", [&] { return bufferize(pieces, target_, devices, buffering); });
        Allocation allocation = run("6-allocate", [&] { return allocate(list, target_); });
        if (!allocation.overfull) return {std::move(list), std::move(allocation)};
        overfull = *allocation.overfull;
      }
    }
    fail(
        ErrorKind::Capacity,
        "{} memory is too small for even the smallest pieces of this model, which take {} of it besides the workspace. "
        "Raise its size in the target",
        name_of(overfull.space), bytes_text(overfull.used_bytes));
  }

  std::string remedy(const DramImage& dram, int32_t devices) {
    // Fewer devices than hold an even split of the weights and the state need not be tried.
    int64_t lasting_bytes = 0;
    for (const DramLayout& layout : dram.chiplets) lasting_bytes += layout.work_offset - layout.weights_offset;
    const int64_t fewest = lasting_bytes / std::max<int64_t>(target_.usable_dram_bytes() * target_.chiplets, 1);
    for (int64_t more = std::max<int64_t>(fewest, devices + 1); more <= target_.device_link.max_devices; ++more) {
      if (fits(plan({static_cast<int32_t>(more), true}, false))) {
        return fmt::format("It fits on {0} devices: compile with devices={0} (--devices {0})", more);
      }
    }
    return fmt::format("Not even {} devices would do: raise dram.size_gib", target_.device_link.max_devices);
  }

  const std::vector<FusedGraph>& graphs_;
  const Optimisations& optimisations_;
  ComputeLibrary& library_;
  const Target& target_;
};

}  // namespace

MemoryPlans plan_memory(const std::vector<FusedGraph>& graphs, const CompileOptions& options, ComputeLibrary& library) {
  Planner planner(graphs, options.optimisations, library);
  MemoryPlans planned = planner.plan({options.devices, false}, true);
  // The fastest sharding may keep a copy of the weights on every chiplet.
  if (!planner.fits(planned) && options.devices * library.target().chiplets > 1) {
    planned = planner.plan({options.devices, true}, true);
  }
  if (!planner.fits(planned)) planner.refuse(planned.dram, options.devices);
  return planned;
}

}  // namespace tilecast
