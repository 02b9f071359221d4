#include "compiler/pipeline.h"

#include <algorithm>
#include <array>

#include "compiler/allocate/allocate.h"
#include "compiler/bufferize/bufferize.h"
#include "compiler/codegen/codegen.h"
#include "compiler/fuse/fuse.h"
#include "compiler/optimise/optimise.h"
#include "compiler/partition/partition.h"
#include "compiler/schedule_ops/schedule_ops.h"
#include "compiler/split/split.h"
#include "compiler/stage_runner.h"
#include "compiler/tile/tile.h"

namespace tilecast {
namespace {

// When an SRAM is overfull, planning starts again: with less prefetch, then with more in DRAM.
constexpr auto kEagerness = std::to_array({1.0, 0.6, 0.0});
constexpr auto kSharedMemoryShares = std::to_array({0.98, 0.85, 0.7, 0.5, 0.3});

struct MemoryPlan {
  CommandList list;
  Allocation allocation;
};

struct Code {
  Executable executable;
};
std::string to_text(const Code& code) { return describe(code.executable, true); }
void verify(const Code& code) { check_structure(code.executable); }

struct Compilation {
  const Target& target;
  const Optimisations& optimisations;
  ComputeLibrary library{target, optimisations.unit_overlap};

  MemoryPlan plan_sram(const OpGraph& graph, int32_t devices, const StageRunner& run) {
    Allocation::Pool overfull;
    for (const double share : kSharedMemoryShares) {
      const GroupingLimits limits{static_cast<int64_t>(share * static_cast<double>(target.shared_bytes())),
                                  share != kSharedMemoryShares.back(), optimisations.grouping};
      PieceGraph pieces = run("2-split", [&] { return split(graph, limits, library); });
      pieces = run("3-tile", [&] { return tile(std::move(pieces), library); });
      pieces = run("4-schedule-ops", [&] { return schedule_ops(std::move(pieces)); });
      for (const double eagerness : kEagerness) {
        CommandList list = run("5-bufferize", [&] {
          return bufferize(pieces, target, devices, {eagerness, optimisations.prefetch});
        });
        Allocation allocation = run("6-allocate", [&] { return allocate(list, target); });
        if (!allocation.overfull) return {std::move(list), std::move(allocation)};
        overfull = *allocation.overfull;
      }
    }
    fail(ErrorKind::Capacity,
         "even the smallest pieces of this model need {} more than the workspace of {} memory. "
         "Raise its size in the target",
         bytes_text(overfull.used_bytes), name_of(overfull.space));
  }

  bool fits_dram(const MemoryPlan& plan) const { return plan.allocation.dram_bytes() <= target.usable_dram_bytes(); }

  // The fastest sharding may hold a copy of the weights on each chiplet. If that does not fit, they are spread thin.
  MemoryPlan plan_memory(const OpGraph& fused, int32_t devices, const StageRunner& run) {
    const auto plan_with = [&](bool spare_dram) {
      return plan_sram(run("1c-partition", [&] { return partition(fused, library, devices, spare_dram); }), devices,
                       run);
    };
    MemoryPlan plan = plan_with(false);
    return fits_dram(plan) || devices * target.chiplets == 1 ? std::move(plan) : plan_with(true);
  }

  [[noreturn]] void refuse_for_dram(const OpGraph& fused, int32_t devices, int64_t chiplet_bytes) {
    std::string remedy =
        fmt::format("Not even {} devices would do: raise dram.size_gib", target.device_link.max_devices);
    // Shards are never smaller than an even split, less the copies that this plan may have.
    const int64_t fewest = chiplet_bytes / std::max<int64_t>(target.usable_dram_bytes(), 1) * devices / 2;
    for (auto more = static_cast<int32_t>(std::clamp<int64_t>(fewest, devices + 1, target.device_link.max_devices + 1));
         more <= target.device_link.max_devices; ++more) {
      if (!fits_dram(plan_sram(partition(fused, library, more, true), more, StageRunner()))) continue;
      remedy = fmt::format("It fits on {} devices: compile with devices={} (--devices {})", more, more, more);
      break;
    }
    const int64_t needed = chiplet_bytes * target.chiplets;
    fail(ErrorKind::Capacity,
         "the model does not fit DRAM: it needs {} ({} bytes) on each device, and {} has {} usable. {}",
         bytes_text(needed), needed, target.name, bytes_text(target.usable_dram_bytes() * target.chiplets), remedy);
  }
};

}  // namespace

Executable compile(const Graph& graph, const Target& target, const CompileOptions& options) {
  const int32_t devices = options.devices;
  if (devices < 1 || devices > target.device_link.max_devices) {
    fail(ErrorKind::Input, "devices is {}, but {} takes from 1 to {}", devices, target.name,
         target.device_link.max_devices);
  }
  const Executable header{
      .target = target, .devices = devices, .precision = options.precision.value_or(target.float16)};
  const StageRunner run(options.dump);
  Compilation compilation{target, options.optimisations};

  const Graph optimised = run("1a-optimise", [&] { return optimise(graph); });
  const OpGraph fused = run("1b-fuse", [&] {
    return order_depth_first(fuse(optimised, header.precision, compilation.library, options.optimisations.fusion));
  });
  MemoryPlan plan = compilation.plan_memory(fused, devices, run);
  if (!compilation.fits_dram(plan)) compilation.refuse_for_dram(fused, devices, plan.allocation.dram_bytes());
  // Dependencies come after addresses, since reusing an address makes one.
  const Dependencies dependencies =
      run("7-dependencies", [&] { return find_dependencies(plan.list, plan.allocation); });
  const Schedule schedule =
      run("8-schedule-commands", [&] { return schedule_commands(plan.list, dependencies, target); });
  return run("9-codegen",
             [&] {
               return Code{
                   generate_code(header, std::move(plan.list), plan.allocation, schedule, compulsory_bytes(fused))};
             })
      .executable;
}

}  // namespace tilecast
