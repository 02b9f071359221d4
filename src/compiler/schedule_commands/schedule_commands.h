// Stage 8: orders each queue, critical path first, then turns dependencies into the fewest waits on counters.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/dependencies/dependencies.h"

namespace tilecast {

struct Schedule {
  struct Item {
    int32_t task = 0;
    int32_t queue = 0;
    double start_ns = 0;     // an estimate, without contention
    bool is_urgent = false;  // a Task DMA that some command stands waiting for
    std::vector<Wait> waits;
  };

  std::vector<Queue> queues;
  std::vector<Item> items;  // by their start
};

Schedule schedule_commands(const CommandList& list, const Dependencies& dependencies, const Target& target);

std::string to_text(const Schedule& schedule);
void verify(const Schedule& schedule);

}  // namespace tilecast
