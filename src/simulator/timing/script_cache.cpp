#include "simulator/timing/script_cache.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tilecast::timing {
namespace {

constexpr size_t kMostHeldBytes = size_t{32} << 20;
// Like launches come close together, and a search of all would take quadratic time.
constexpr int kMostLaunchesTried = 16;

uint64_t mix(uint64_t hash, uint64_t value) { return (std::rotl(hash, 23) ^ value) * 0x9e3779b97f4a7c15; }

}  // namespace

bool ScriptCache::Launch::covers(std::span<const int64_t> others) const {
  if (others.size() != parameters.size()) return false;
  for (size_t at = 0; at < others.size(); ++at) {
    if (!leeway[at].allows(parameters[at], others[at])) return false;
  }
  return true;
}

const std::shared_ptr<const Script>& ScriptCache::script_of(int32_t program, std::span<const int64_t> parameters) {
  uint64_t hash = mix(0, program);
  for (const int64_t parameter : parameters) hash = mix(hash, parameter);
  for (auto [at, end] = launches_.equal_range(hash); at != end; ++at) {
    const Launch& launch = at->second;
    if (launch.program == program && std::ranges::equal(launch.parameters, parameters)) return launch.script;
  }
  const Launch*& latest = latest_[program];
  const Launch* like = latest;
  for (int tried = 0; like != nullptr && tried < kMostLaunchesTried; ++tried, like = like->earlier) {
    if (like->covers(parameters)) return like->script;
  }
  Launch launch{.program = program, .parameters = {parameters.begin(), parameters.end()}, .earlier = latest};
  write_script(executable_.target, executable_.programs[program], parameters, draft_, launch.leeway);
  launch.script = keep(draft_);
  held_bytes_ += sizeof(Launch) + parameters.size() * (sizeof(int64_t) + sizeof(Leeway));
  latest = &launches_.emplace(hash, std::move(launch))->second;
  return latest->script;
}

void ScriptCache::trim() {
  if (held_bytes_ < kMostHeldBytes) return;
  launches_.clear();
  latest_.clear();
  scripts_.clear();
  held_bytes_ = 0;
}

std::shared_ptr<const Script> ScriptCache::keep(const Script& script) {
  uint64_t hash = 0;
  for (const Script::Step& step : script.steps) hash = mix(hash, std::bit_cast<uint64_t>(step.cost) + step.cycles);
  for (auto [at, end] = scripts_.equal_range(hash); at != end; ++at) {
    if (*at->second == script) return at->second;
  }
  held_bytes_ += script.steps.size() * sizeof(Script::Step);
  return scripts_.emplace(hash, std::make_shared<const Script>(script))->second;
}

}  // namespace tilecast::timing
