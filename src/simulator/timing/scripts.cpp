#include "simulator/timing/scripts.h"

#include <algorithm>
#include <bit>

#include "isa/cost.h"
#include "isa/scalar_core.h"

namespace tilecast::timing {
namespace {

uint64_t mix(uint64_t hash, uint64_t value) { return (std::rotl(hash, 23) ^ value) * 0x9e3779b97f4a7c15; }

class ScriptWriter final : public EngineListener {
 public:
  ScriptWriter(const Target& target, Script& script) : target_(target), script_(script) {
    script_.steps.clear();
    script_.macs = 0;
  }

  void issue(const TileOp& op, int64_t cycle) override {
    const Unit unit = unit_of(op.kind);
    const double cost =
        unit == Unit::LoadStore ? static_cast<double>(port_bytes(target_, op)) : compute_ns(target_, op);
    script_.steps.push_back({.cycles = cycles_until(cycle), .cost = cost, .unit = unit});
    if (op.kind == TileKind::Mac) script_.macs += element_count(std::span(op.extents).first(op.rank));
  }

  void wait(uint8_t unit_mask, int64_t cycle) override {
    if (unit_mask != 0) script_.steps.push_back({.cycles = cycles_until(cycle), .wait_mask = unit_mask});
  }

 private:
  int64_t cycles_until(int64_t cycle) {
    const int64_t cycles = cycle - last_cycle_;
    last_cycle_ = cycle;
    return cycles;
  }

  const Target& target_;
  Script& script_;
  int64_t last_cycle_ = 0;
};

}  // namespace

const Script& ScriptCache::script_of(int32_t program, std::span<const int64_t> parameters) {
  uint64_t hash = mix(0, program);
  for (const int64_t parameter : parameters) hash = mix(hash, parameter);
  for (auto [at, end] = launches_.equal_range(hash); at != end; ++at) {
    const Launch& launch = at->second;
    if (launch.program == program && std::ranges::equal(launch.parameters, parameters)) return *launch.script;
  }
  const Script& script = passing_script_of(program, parameters);
  launches_.emplace(hash, Launch{program, {parameters.begin(), parameters.end()}, &script});
  return script;
}

const Script& ScriptCache::passing_script_of(int32_t program, std::span<const int64_t> parameters) {
  ScriptWriter writer(executable_.target, draft_);
  run_engine_program(executable_.target, executable_.programs[program], parameters, writer);
  return keep(draft_);
}

const Script& ScriptCache::keep(const Script& script) {
  uint64_t hash = 0;
  for (const Script::Step& step : script.steps) hash = mix(hash, std::bit_cast<uint64_t>(step.cost) + step.cycles);
  for (auto [at, end] = scripts_.equal_range(hash); at != end; ++at) {
    if (at->second == script) return at->second;
  }
  return scripts_.emplace(hash, script)->second;
}

}  // namespace tilecast::timing
