// Lays out each chiplet's DRAM for all the graphs of an executable, which share programs, weights and state.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compiler/allocate/allocate.h"

namespace tilecast {

// One graph's commands and addresses.
struct MemoryPlan {
  CommandList list;
  Allocation allocation;
};

struct DramImage {
  struct Weights {
    int32_t chiplet = 0;
    int64_t address = 0;
    Format format = Format::F32;
    Constant constant;
  };

  std::vector<Program> programs;
  std::vector<Weights> weights;
  std::vector<DramLayout> chiplets;  // without the weights' bytes

  // Of the fullest chiplet, with one call in flight.
  int64_t size_bytes() const;
};

// Makes the plans' DRAM addresses and program numbers final. The `first` programs keep their numbers.
DramImage lay_out_dram(std::span<MemoryPlan> plans, std::vector<Program> first);

}  // namespace tilecast
