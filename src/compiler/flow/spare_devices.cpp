#include "compiler/flow/spare_devices.h"

#include <algorithm>

namespace tilecast {

void use_spare_devices(Executable& executable, DramImage& dram) {
  const auto width = static_cast<int32_t>(executable.target.chiplets);
  int32_t used = 1;
  for (const Entry& entry : executable.entries) {
    for (const Block& block : entry.blocks) {
      for (const Queue& queue : block.queues) used = std::max(used, queue.chiplet / width + 1);
    }
  }
  const bool has_state = std::ranges::any_of(dram.chiplets, [](const DramLayout& layout) {
    return std::ranges::any_of(layout.states, &StatePlace::outlasts_call);
  });
  dram.chiplets.resize(static_cast<size_t>(used) * width);
  executable.replicas = has_state ? 1 : executable.devices / used;
  executable.idle_devices = executable.devices - used * executable.replicas;
}

}  // namespace tilecast
