#include "simulator/timing/engines.h"

#include <algorithm>
#include <cmath>

#include "isa/access.h"
#include "isa/cost.h"

namespace tilecast::timing {
namespace {

constexpr auto kLoadStore = static_cast<size_t>(Unit::LoadStore);
constexpr std::array<Limit, kUnitCount> kLimitOfUnit = {Limit::Ports, Limit::Tensor, Limit::Vector};

bool in_mask(uint8_t mask, size_t unit) { return (mask >> unit & 1) != 0; }

}  // namespace

int32_t EnginePlayer::start(int32_t command, const EngineWork& work) {
  if (work.bounds) {
    form_teams_for_groups(command, work);
  } else {
    form_teams(command, work);
  }
  int32_t waiting = 0;
  for (const int32_t id : new_teams_) waiting += play(id) ? 1 : 0;
  return waiting;
}

void EnginePlayer::form_teams(int32_t command, const EngineWork& work) {
  TimedCommand& timed = timeline_.commands[command];
  new_teams_.clear();
  double macs = 0;
  double most_macs = 0;
  for (const EngineWork::Launch& launch : work.launches) {
    std::vector<int64_t> parameters = widest_parameters(work, launch);
    const Script* script = &scripts_.script_of(work.program, parameters);
    most_macs += static_cast<double>(script->macs);
    if (!work.run_time_parameters.empty()) {
      for (const auto& parameter : work.run_time_parameters) {
        parameters[parameter.parameter] = words_.parameter(timed.queue.chiplet, parameter);
      }
      script = &scripts_.script_of(work.program, parameters);
    }
    macs += static_cast<double>(script->macs);
    join_team(command, *script);
  }
  if (macs < most_macs) timed.macs = std::llround(static_cast<double>(timed.macs) * macs / most_macs);
}

void EnginePlayer::form_teams_for_groups(int32_t command, const EngineWork& work) {
  TimedCommand& timed = timeline_.commands[command];
  new_teams_.clear();
  const std::vector<int64_t> bounds = words_.bounds(timed.queue.chiplet, *work.bounds);
  for (const EngineWork::Launch& launch : work.launches) {
    std::vector<int64_t> parameters = launch.parameters;
    for (const auto& parameter : work.run_time_parameters) {
      parameters[parameter.parameter] = words_.parameter(timed.queue.chiplet, parameter);
    }
    parameters.insert(parameters.end(), bounds.begin(), bounds.end());
    join_team(command, scripts_.passing_script_of(work.program, parameters));
  }
  timed.macs = timed.macs / work.bounds->rows * (bounds.back() - bounds.front());
}

void EnginePlayer::join_team(int32_t command, const Script& script) {
  for (const int32_t id : new_teams_) {
    if (teams_[id].script != &script) continue;
    ++teams_[id].engines;
    return;
  }
  Team& team = teams_[new_teams_.emplace_back(teams_.take())];
  team.script = &script;
  team.command = command;
  team.engines = 1;
  team.next_step = 0;
  team.clock_ns = timeline_.commands[command].work_start_ns;
  team.free_ns.fill(team.clock_ns);
  team.busy_ns.fill(0);
}

std::optional<int32_t> EnginePlayer::resume(int32_t team, double now_ns) {
  Team& resumed = teams_[team];
  resumed.busy_ns[kLoadStore] += now_ns - resumed.moving_since_ns;
  resumed.free_ns[kLoadStore] = now_ns;
  if (resumed.next_move < resumed.moves.size()) {
    start_moves(team);
    return std::nullopt;
  }
  resumed.clock_ns = std::max(resumed.clock_ns, now_ns);
  const int32_t command = resumed.command;
  return play(team) ? std::nullopt : std::optional(command);
}

// Returns whether the team now waits for a flow. If not, it has halted.
bool EnginePlayer::play(int32_t id) {
  Team& team = teams_[id];
  team.moves.clear();
  team.next_move = 0;
  run_scalar_core(team);
  if (team.moves.empty()) {
    halt(id);
    return false;
  }
  start_moves(id);
  return true;
}

void EnginePlayer::run_scalar_core(Team& team) const {
  while (team.next_step < team.script->steps.size()) {
    const Script::Step& step = team.script->steps[team.next_step++];
    team.clock_ns += cycles_ns(target_, static_cast<double>(step.cycles));
    if (step.wait_mask != 0) {
      for (size_t unit = 0; unit < kUnitCount; ++unit) {
        if (in_mask(step.wait_mask, unit)) team.clock_ns = std::max(team.clock_ns, team.free_ns[unit]);
      }
      if (in_mask(step.wait_mask, kLoadStore) && !team.moves.empty()) return;
    } else if (step.unit == Unit::LoadStore) {
      team.moves.push_back({team.clock_ns, step.cost});
    } else {
      const auto unit = static_cast<size_t>(step.unit);
      team.free_ns[unit] = std::max(team.free_ns[unit], team.clock_ns) + step.cost;
      team.busy_ns[unit] += step.cost;
    }
  }
}

// Starts the next load or store. Those after it join its flow if their latency is sure to be over in time.
void EnginePlayer::start_moves(int32_t id) {
  Team& team = teams_[id];
  const Target::Engine& engine = target_.engine;
  const double issued_ns = team.moves[team.next_move].issued_ns;
  const double begin_ns = std::max(issued_ns + engine.port_latency_ns, team.free_ns[kLoadStore]);
  team.moving_since_ns = std::max(issued_ns, team.free_ns[kLoadStore]);
  double bytes = team.moves[team.next_move++].bytes;
  for (; team.next_move < team.moves.size(); ++team.next_move) {
    const Move& move = team.moves[team.next_move];
    if (move.issued_ns + engine.port_latency_ns > begin_ns + bytes / engine.port_gb_per_s) break;
    bytes += move.bytes;
  }
  const LinkUse use{topology_.shared_memory(timeline_.commands[team.command].queue.chiplet), bytes * team.engines};
  network_.add({.owner = {FlowOwner::Engines, id},
                .begin_ns = begin_ns,
                .bytes = use.bytes,
                .weight = static_cast<double>(team.engines),
                .max_bytes_per_ns = engine.port_gb_per_s * team.engines,
                .uses = {&use, 1}});
}

void EnginePlayer::halt(int32_t id) {
  const Team& team = teams_[id];
  TimedCommand& timed = timeline_.commands[team.command];
  for (size_t unit = 0; unit < kUnitCount; ++unit) timed.unit_ns[unit] += team.busy_ns[unit] * team.engines;
  if (team.clock_ns > timed.end_ns) {
    timed.end_ns = team.clock_ns;
    const auto* busiest = std::ranges::max_element(team.busy_ns);
    if (*busiest > 0) timed.limit = kLimitOfUnit[busiest - team.busy_ns.begin()];
  }
  teams_.give_back(id);
}

}  // namespace tilecast::timing
