#include "isa/script.h"

#include <algorithm>

#include "isa/cost.h"
#include "isa/scalar_core.h"

namespace tilecast {
namespace {

constexpr auto kLoadStore = static_cast<size_t>(Unit::LoadStore);
constexpr auto kTensor = static_cast<size_t>(Unit::Tensor);

bool in_mask(uint8_t mask, size_t unit) { return (mask >> unit & 1) != 0; }

class ScriptWriter final : public EngineListener {
 public:
  ScriptWriter(const Target& target, Script& script) : target_(target), script_(script) {
    script_.steps.clear();
    script_.macs = 0;
    script_.activity = {};
  }

  void issue(const TileOp& op, int64_t cycle) override {
    const Unit unit = unit_of(target_, op);
    const double cost =
        unit == Unit::LoadStore ? static_cast<double>(port_bytes(target_, op)) : compute_ns(target_, op);
    script_.steps.push_back({.cycles = cycles_until(cycle), .cost = cost, .unit = unit});
    if (op.kind == TileKind::Mac) script_.macs += element_count(std::span(op.extents).first(op.rank));
    count_activity(target_, op, script_.activity);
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

void write_script(const Target& target, const Program& program, std::span<const int64_t> parameters, Script& script) {
  ScriptWriter writer(target, script);
  run_engine_program(target, program, parameters, writer);
}

void write_script(const Target& target, const Program& program, std::span<const int64_t> parameters, Script& script,
                  std::vector<Leeway>& leeway) {
  ScriptWriter writer(target, script);
  run_engine_program(target, program, parameters, writer, leeway);
}

std::optional<ScriptPlayer::Flow> ScriptPlayer::start(const Target& target, const Script& script, double now_ns) {
  target_ = &target;
  steps_ = script.steps;
  clock_ns_ = drained_ns_ = now_ns;
  free_ns_.fill(now_ns);
  busy_ns_.fill(0);
  return play();
}

std::optional<ScriptPlayer::Flow> ScriptPlayer::resume(double flow_end_ns) {
  busy_ns_[kLoadStore] += flow_end_ns - moving_since_ns_;
  free_ns_[kLoadStore] = flow_end_ns;
  if (next_move_ < moves_.size()) return next_flow();
  clock_ns_ = std::max(clock_ns_, flow_end_ns);
  return play();
}

std::optional<ScriptPlayer::Flow> ScriptPlayer::play() {
  moves_.clear();
  next_move_ = 0;
  while (!steps_.empty()) {
    const Script::Step& step = steps_.front();
    steps_ = steps_.subspan(1);
    clock_ns_ += cycles_ns(*target_, real(step.cycles));
    if (step.wait_mask != 0) {
      for (size_t unit = 0; unit < kUnitCount; ++unit) {
        if (in_mask(step.wait_mask, unit)) clock_ns_ = std::max(clock_ns_, free_ns_[unit]);
      }
      if (in_mask(step.wait_mask, kTensor) && busy_ns_[kTensor] > 0)
        drained_ns_ = free_ns_[kTensor] + fill_ns(*target_);
      if (in_mask(step.wait_mask, kLoadStore) && !moves_.empty()) break;
    } else if (step.unit == Unit::LoadStore) {
      moves_.push_back({std::max(clock_ns_, drained_ns_), step.cost});
    } else {
      const auto unit = static_cast<size_t>(step.unit);
      free_ns_[unit] = std::max({free_ns_[unit], clock_ns_, unit == kTensor ? 0 : drained_ns_}) + step.cost;
      busy_ns_[unit] += step.cost;
    }
  }
  return moves_.empty() ? std::nullopt : std::optional(next_flow());
}

// The next load or store. Those after it join its flow if their latency is sure to be over in time.
ScriptPlayer::Flow ScriptPlayer::next_flow() {
  const Target::Engine& engine = target_->engine;
  const Move& first = moves_[next_move_++];
  Flow flow{std::max(first.issued_ns + engine.port_latency_ns, free_ns_[kLoadStore]), first.bytes};
  moving_since_ns_ = std::max(first.issued_ns, free_ns_[kLoadStore]);
  for (; next_move_ < moves_.size(); ++next_move_) {
    const Move& move = moves_[next_move_];
    if (move.issued_ns + engine.port_latency_ns > flow.begin_ns + flow.bytes / engine.port_gb_per_s) break;
    flow.bytes += move.bytes;
  }
  return flow;
}

double quiet_ns(const Target& target, const Script& script, int64_t engines) {
  ScriptPlayer player;
  auto flow = player.start(target, script, startup_ns(target, CommandKind::Engines));
  while (flow) flow = player.resume(flow->begin_ns + flow->bytes / port_bytes_per_ns(target, engines));
  return player.clock_ns();
}

}  // namespace tilecast
