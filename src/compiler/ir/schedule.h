// In what order a command list's tasks may run, and then in what order they do.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "isa/command.h"

namespace tilecast {

struct Dependencies {
  std::vector<std::vector<int32_t>> before;  // for each task, earlier ones
};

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

std::string to_text(const Dependencies& dependencies);
void verify(const Dependencies& dependencies);
std::string to_text(const Schedule& schedule);
void verify(const Schedule& schedule);

}  // namespace tilecast
