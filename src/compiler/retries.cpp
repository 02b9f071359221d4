#include "compiler/retries.h"

#include <array>
#include <utility>

namespace tilecast {
namespace {

constexpr auto kEagerness = std::to_array({1.0, 0.6, 0.0});
constexpr auto kSharedMemoryShares = std::to_array({0.98, 0.85, 0.7, 0.5, 0.3});
constexpr size_t kAttempts = kEagerness.size() * kSharedMemoryShares.size();

}  // namespace

SramRetries::SramRetries(const Target& target, const Optimisations& optimisations, Chooser& chooser)
    : target_(target), optimisations_(optimisations), chooser_(chooser), attempt_(chooser.given().sram_retries) {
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
  return attempt_ % kEagerness.size() == 0 || std::cmp_equal(attempt_, chooser_.given().sram_retries);
}

bool SramRetries::is_needed(const Allocation& allocation) {
  chooser_.taken().sram_retries = static_cast<int64_t>(attempt_);
  if (!allocation.overfull) return false;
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
