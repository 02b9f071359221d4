#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "executable/executable.h"
#include "isa/script.h"

namespace tilecast::timing {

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
