// Stage 6: gives every buffer its address.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/command_list.h"

namespace tilecast {

struct Allocation {
  struct Pool {
    Space space = Space::Dram;
    int32_t chiplet = 0;
    int64_t used_bytes = 0;
    int64_t least_bytes = 0;
    int64_t fullest_tick = 0;
  };

  // For each buffer. Those in DRAM are final only once lay_out_dram has run.
  std::vector<int64_t> addresses;
  std::vector<int64_t> work_bytes;  // for each chiplet, as is the next
  std::vector<int64_t> slot_bytes;
  int64_t host_bytes = 0;
  std::vector<Pool> pools;
  std::optional<Pool> overfull;  // an SRAM that cannot hold its buffers; if so, the addresses mean nothing
};

Allocation allocate(const CommandList& list, const Target& target);

std::string to_text(const Allocation& allocation);

}  // namespace tilecast
