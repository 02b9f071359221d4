// Where a command list's buffers lie.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/command_list.h"
#include "graph/control_flow.h"

namespace tilecast {

// The end of control memory holds the word that a branch reads, and the loops' counters.
inline constexpr int64_t kFlowControlBytes = 8 * (kMaxFlowNesting + 1);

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

// One graph's commands and addresses.
struct MemoryPlan {
  CommandList list;
  Allocation allocation;
  std::optional<size_t> repeats;  // the earlier plan whose tasks these are, in place of its own
  int32_t first_chiplet = 0;      // of its stage, from which its list counts chiplets
};

struct DramImage {
  struct Weights {
    int32_t chiplet = 0;
    int64_t address = 0;
    Format format = Format::F32;
    Constant constant;
  };

  std::vector<Program> programs;
  std::vector<Weights> weights;                                        // and the states' initial values
  std::map<std::pair<int32_t, std::string>, int64_t> state_addresses;  // by chiplet and name
  std::vector<DramLayout> chiplets;                                    // without the weights' bytes

  // Of the fullest chiplet, with one call in flight.
  int64_t size_bytes() const;
};

std::string to_text(const Allocation& allocation);

}  // namespace tilecast
