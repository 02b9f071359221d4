#include "compiler/retries.h"

#include <algorithm>
#include <array>
#include <utility>

namespace tilecast {
namespace {

constexpr auto kEagerness = std::to_array({1.0, 0.6, 0.0});
constexpr auto kSharedMemoryShares = std::to_array({0.98, 0.85, 0.7, 0.5, 0.3});

}  // namespace

GroupingLimits SramRetries::grouping() const {
  const double share = kSharedMemoryShares[attempt_ / kEagerness.size()];
  return {static_cast<int64_t>(share * static_cast<double>(target_.shared_bytes())),
          share != kSharedMemoryShares.back(), optimisations_.grouping};
}

BufferingLimits SramRetries::buffering() const {
  return {kEagerness[attempt_ % kEagerness.size()], optimisations_.prefetch};
}

bool SramRetries::has_new_grouping() const { return attempt_ % kEagerness.size() == 0; }

bool SramRetries::is_needed(const Allocation& allocation) {
  if (!allocation.overfull) return false;
  if (++attempt_ < kEagerness.size() * kSharedMemoryShares.size()) return true;
  fail(ErrorKind::Capacity,
       "{} memory is too small for even the smallest pieces of this model, which take {} of it besides the workspace. "
       "Raise its size in the target",
       name_of(allocation.overfull->space), bytes_text(allocation.overfull->used_bytes));
}

bool DramRetries::is_needed(const DramImage& dram) {
  const int64_t usable = target_.usable_dram_bytes() * target_.chiplets;
  const int64_t needed = dram.size_bytes() * target_.chiplets;
  if (needed <= usable) {
    if (!is_refusing()) return false;
    fail(ErrorKind::Capacity, "{0} It fits on {1} devices: compile with devices={1} (--devices {1})", refusal_,
         devices_);
  }
  // The fastest sharding may keep a copy of the weights on every chiplet.
  if (!std::exchange(spares_dram_, true) && devices_ * target_.chiplets > 1) return true;
  int64_t next = devices_ + 1;
  if (!is_refusing()) {
    refusal_ = fmt::format("the model does not fit DRAM: it needs {} ({} bytes) on each device, and {} has {} usable.",
                           bytes_text(needed), needed, target_.name, bytes_text(usable));
    // Fewer devices than hold an even split of the weights and the state need not be tried.
    int64_t lasting_bytes = 0;
    for (const DramLayout& layout : dram.chiplets) lasting_bytes += layout.work_offset - layout.weights_offset;
    next = std::max(next, lasting_bytes / std::max<int64_t>(usable, 1));
  }
  if (next > target_.device_link.max_devices) {
    fail(ErrorKind::Capacity, "{} Not even {} devices would do: raise dram.size_gib", refusal_,
         target_.device_link.max_devices);
  }
  devices_ = static_cast<int32_t>(next);
  return true;
}

}  // namespace tilecast
