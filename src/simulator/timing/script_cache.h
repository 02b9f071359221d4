#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "executable/executable.h"
#include "isa/script.h"
#include "simulator/timing.h"

namespace tilecast::timing {

// Runs a program once for all the sets of parameters that differ only within their leeway, and keeps one copy of equal
// scripts.
class ScriptCache {
 public:
  explicit ScriptCache(const Executable& executable) : executable_(executable) {}

  // Equal scripts are one object.
  const std::shared_ptr<const Script>& script_of(int32_t program, std::span<const int64_t> parameters);
  // Forgets everything once it holds much. Run-time parameters make scripts that soon stop coming.
  void trim();

 private:
  struct Launch {
    int32_t program = 0;
    std::vector<int64_t> parameters;
    std::vector<Leeway> leeway;
    std::shared_ptr<const Script> script;
    const Launch* earlier = nullptr;  // of the same program

    bool covers(std::span<const int64_t> others) const;
  };

  std::shared_ptr<const Script> keep(const Script& script);

  const Executable& executable_;
  // Both by hash.
  std::unordered_multimap<uint64_t, Launch> launches_;
  std::unordered_multimap<uint64_t, std::shared_ptr<const Script>> scripts_;
  std::unordered_map<int32_t, const Launch*> latest_;  // by program
  size_t held_bytes_ = 0;
  Script draft_;
};

}  // namespace tilecast::timing

namespace tilecast {

// For one who times an executable again and again, and keeps its scripts in between. The result is the same.
Timeline simulate_timing(const Executable& executable, std::span<const RecordedCall* const> calls, int64_t in_flight,
                         timing::ScriptCache& scripts);

}  // namespace tilecast
