#include "compiler/retries.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "compiler/dependencies/dependencies.h"
#include "compiler/schedule_commands/schedule_commands.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr auto kEagerness = std::to_array({1.0, 0.6, 0.0});
// The middle ones give the first attempt's plan for the smaller sizes that a sweep is likely to have.
constexpr double kFull = 0.98;
constexpr auto kSharedMemoryShares =
    std::to_array({kFull, kFull * 7 / 8, kFull * 4 / 5, kFull * 3 / 4, kFull * 2 / 3, kFull / 2, 0.3});
constexpr size_t kAttempts = kEagerness.size() * kSharedMemoryShares.size();
// A plan is compared with others if its mean piece is shorter than so many start-ups, and it has at most so many.
constexpr double kSmallPiece = 64;
constexpr size_t kMostPiecesCompared = 20'000;
constexpr double kWorthwhileGain = 0.99;
// After an attempt so much slower than the best, still less memory is not tried.
constexpr double kHopelessLoss = 1.1;

bool is_worth_comparing(const PieceGraph& pieces, const Target& target) {
  bool is_cramped = false;
  double spare_ns = 0;
  for (size_t index = 0; index < pieces.pieces.size(); ++index) {
    const Piece& piece = pieces.pieces[index];
    if (!piece.tiling) continue;
    const TensorId result = pieces.graph.ops[index].outputs[0];
    is_cramped |= piece.passes > 1 || (!pieces.resident[index_of(result)] && !pieces.graph[result].state);
    spare_ns += kSmallPiece * startup_ns(target, CommandKind::Engines) - piece.tiling->spread.time_ns;
  }
  return is_cramped && spare_ns > 0 && pieces.pieces.size() <= kMostPiecesCompared;
}

double device_ns(const MemoryPlan& plan, const Target& target) {
  double begin_ns = std::numeric_limits<double>::infinity();
  double end_ns = 0;
  const Schedule schedule = schedule_commands(plan.list, find_dependencies(plan.list, plan.allocation), target);
  for (const Schedule::Item& item : schedule.items) {
    const Task& task = plan.list.tasks[item.task];
    if (task.queue.kind == CommandKind::Host) continue;
    begin_ns = std::min(begin_ns, item.start_ns);
    end_ns = std::max(end_ns, item.start_ns + estimate_ns(task, target));
  }
  return end_ns - begin_ns;
}

}  // namespace

SramRetries::SramRetries(const Target& target, const Optimisations& optimisations, Chooser& chooser)
    : target_(target),
      optimisations_(optimisations),
      chooser_(chooser),
      attempt_(chooser.given().sram_retries),
      is_final_(attempt_ > 0 || !chooser.given().ops.empty()) {
  if (attempt_ < kAttempts) return;
  fail(ErrorKind::Input, "in the decisions, sram_retries is {}, but must be from 0 to {}", chooser.given().sram_retries,
       kAttempts - 1);
}

GroupingLimits SramRetries::grouping() const {
  const double share = kSharedMemoryShares[attempt_ / kEagerness.size()];
  return {static_cast<int64_t>(share * static_cast<double>(tensor_room_bytes(target_))),
          share != kSharedMemoryShares.back(), optimisations_.grouping};
}

BufferingLimits SramRetries::buffering() const {
  return {kEagerness[attempt_ % kEagerness.size()], optimisations_.prefetch};
}

bool SramRetries::has_new_grouping() const {
  return attempt_ % kEagerness.size() == 0 || attempt_ == best_ ||
         std::cmp_equal(attempt_, chooser_.given().sram_retries);
}

bool SramRetries::return_to_best() {
  is_final_ = true;
  return std::exchange(attempt_, best_.value()) != best_;
}

bool SramRetries::is_needed(const PieceGraph& pieces, const MemoryPlan& plan) {
  const Allocation& allocation = plan.allocation;
  chooser_.taken().sram_retries = static_cast<int64_t>(attempt_);
  // The last share, without residents, is only for what fits in no other way.
  const size_t next_share = attempt_ / kEagerness.size() + 1;
  const bool has_more = next_share + 1 < kSharedMemoryShares.size();
  if (!allocation.overfull) {
    if (is_final_ || (!best_ && !is_worth_comparing(pieces, target_))) return false;
    const double time_ns = device_ns(plan, target_);
    if (!best_ || time_ns < kWorthwhileGain * best_ns_) {
      best_ = attempt_;
      best_ns_ = time_ns;
    }
    if (time_ns > kHopelessLoss * best_ns_) return return_to_best();
  }
  if (best_) {
    if (!has_more) return return_to_best();
    attempt_ = next_share * kEagerness.size();
    return true;
  }
  if (++attempt_ < kAttempts) return true;
  if (!chooser_.edited().empty()) {
    refuse_decision(ErrorKind::Capacity, *chooser_.edited().begin(),
                    fmt::format("with the edits, {} memory overflows", name_of(allocation.overfull->space)));
  }
  fail(ErrorKind::Capacity,
       "{} memory is too small for even the smallest pieces of this model, which take {} of it besides the workspace. "
       "Raise its size in the target",
       name_of(allocation.overfull->space), bytes_text(allocation.overfull->used_bytes));
}

DramRetries::DramRetries(const Target& target, const Mesh& mesh, const std::vector<std::vector<const OpGraph*>>& stages)
    : target_(target), mesh_(mesh), devices_(mesh.tensor) {
  for (const std::vector<const OpGraph*>& graphs : stages) {
    const std::optional<Overflow> known = check_size(graphs, target, mesh);
    if (!known) continue;
    devices_ = known->fewest_devices;
    spares_dram_ = true;
    refused_bytes_ = known->chiplet_bytes;
  }
}

bool DramRetries::is_needed(const DramImage& dram) {
  if (dram.size_bytes() <= target_.usable_dram_bytes()) {
    if (is_refusing()) refuse_for_dram(target_, mesh_, refused_bytes_, devices_, true);
    return false;
  }
  // The fastest sharding may keep a copy of the weights on every chiplet.
  if (!std::exchange(spares_dram_, true) && devices_ * target_.chiplets > 1) return true;
  if (!is_refusing()) refused_bytes_ = dram.size_bytes();
  if (++devices_ > target_.device_link.max_devices || !mesh_.is_tensor_alone())
    refuse_for_dram(target_, mesh_, refused_bytes_, devices_, true);
  return true;
}

}  // namespace tilecast
