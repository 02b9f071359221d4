// What one call did that timing must replay, because timing never reads a tensor.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "isa/scalar_core.h"
#include "support/shared_list.h"

namespace tilecast {

struct ControlRecord {
  // A control word of the command's own chiplet, named by its byte address.
  struct Word {
    int64_t address = 0;
    int64_t value = 0;

    auto operator<=>(const Word&) const = default;
  };
  // One General Compute Engine command that ran. One that its predicate skipped has no Run.
  struct Run {
    int32_t command = 0;  // among its block's commands
    ControlWork work;
    SharedList<Word> words;  // in the order written
  };
  struct Visit {
    int32_t block = 0;
    std::vector<Run> runs;                       // sorted by command
    std::map<int32_t, int64_t> host_operations;  // by command, where data decided them
  };

  std::vector<Visit> visits;  // in the order visited
};

// A call that visits more blocks than this traps, as a loop that never ends.
inline constexpr int64_t kMaxBlockVisits = 1'000'000;

}  // namespace tilecast
