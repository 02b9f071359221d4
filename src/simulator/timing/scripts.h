// A script is what is left of one run of an engine program when only time matters: no addresses, only costs.
#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "executable/executable.h"
#include "isa/tile_op.h"

namespace tilecast::timing {

struct Script {
  struct Step {
    int64_t cycles = 0;  // of the scalar core since the step before
    double cost = 0;     // bytes for the load/store unit, else nanoseconds
    Unit unit = Unit::LoadStore;
    uint8_t wait_mask = 0;  // if not 0, the step waits for these units instead of giving one work

    bool operator==(const Step&) const = default;
  };

  std::vector<Step> steps;
  int64_t macs = 0;  // padding included

  bool operator==(const Script&) const = default;
};

// Runs a program once for each set of parameters, and keeps one copy of equal scripts.
class ScriptCache {
 public:
  explicit ScriptCache(const Executable& executable) : executable_(executable) {}

  const Script& script_of(int32_t program, std::span<const int64_t> parameters);
  // For parameters that are unlikely to come again, and so are not remembered.
  const Script& passing_script_of(int32_t program, std::span<const int64_t> parameters);

 private:
  struct Launch {
    int32_t program = 0;
    std::vector<int64_t> parameters;
    const Script* script = nullptr;
  };

  const Script& keep(const Script& script);

  const Executable& executable_;
  // Both by hash.
  std::unordered_multimap<uint64_t, Launch> launches_;
  std::unordered_multimap<uint64_t, Script> scripts_;
  Script draft_;
};

}  // namespace tilecast::timing
