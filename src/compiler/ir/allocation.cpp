#include "compiler/ir/allocation.h"

#include <fmt/format.h>

#include <algorithm>

namespace tilecast {

int64_t DramImage::size_bytes() const {
  int64_t most = 0;
  for (const DramLayout& layout : chiplets) most = std::max(most, layout.slots_offset + layout.slot_bytes);
  return most;
}

std::string to_text(const Allocation& allocation) {
  std::string text;
  for (const Allocation::Pool& pool : allocation.pools) {
    text += fmt::format("{} {}: spans {}; {} is alive at its fullest, tick {}\n", name_of(pool.space), pool.chiplet,
                        bytes_text(pool.used_bytes), bytes_text(pool.least_bytes), pool.fullest_tick);
  }
  for (size_t index = 0; index < allocation.addresses.size(); ++index) {
    text += fmt::format("b{} at {:#x}\n", index, allocation.addresses[index]);
  }
  return text;
}

}  // namespace tilecast
