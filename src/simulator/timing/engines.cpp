#include "simulator/timing/engines.h"

#include <algorithm>
#include <cmath>

#include "isa/access.h"
#include "isa/cost.h"

namespace tilecast::timing {
namespace {

constexpr std::array<Limit, kUnitCount> kLimitOfUnit = {Limit::Ports, Limit::Tensor, Limit::Vector};

}  // namespace

int32_t EnginePlayer::start(int32_t command, const EngineWork& work) {
  if (work.bounds) {
    form_teams_for_groups(command, work);
  } else {
    form_teams(command, work);
  }
  int32_t waiting = 0;
  const double now_ns = timeline_.commands[command].work_start_ns;
  for (const int32_t id : new_teams_) {
    waiting += wait_for(id, teams_[id].player.start(target_, *teams_[id].script, now_ns)) ? 1 : 0;
  }
  return waiting;
}

void EnginePlayer::form_teams(int32_t command, const EngineWork& work) {
  TimedCommand& timed = timeline_.commands[command];
  new_teams_.clear();
  double macs = 0;
  double most_macs = 0;
  for (const EngineWork::Launch& launch : work.launches) {
    std::vector<int64_t> parameters = widest_parameters(work, launch);
    const auto* script = &scripts_.script_of(work.program, parameters);
    most_macs += static_cast<double>((*script)->macs);
    if (!work.run_time_parameters.empty()) {
      for (const auto& parameter : work.run_time_parameters) {
        parameters[parameter.parameter] = words_.parameter(timed.queue.chiplet, parameter);
      }
      script = &scripts_.script_of(work.program, parameters);
    }
    macs += static_cast<double>((*script)->macs);
    join_team(command, launch.engine, *script);
  }
  if (macs < most_macs) timed.macs = std::llround(static_cast<double>(timed.macs) * macs / most_macs);
}

void EnginePlayer::form_teams_for_groups(int32_t command, const EngineWork& work) {
  TimedCommand& timed = timeline_.commands[command];
  new_teams_.clear();
  routed_scripts_.trim();
  const std::vector<int64_t> bounds = words_.bounds(timed.queue.chiplet, *work.bounds);
  for (const EngineWork::Launch& launch : work.launches) {
    std::vector<int64_t> parameters = launch.parameters;
    for (const auto& parameter : work.run_time_parameters) {
      parameters[parameter.parameter] = words_.parameter(timed.queue.chiplet, parameter);
    }
    parameters.insert(parameters.end(), bounds.begin(), bounds.end());
    join_team(command, launch.engine, routed_scripts_.script_of(work.program, parameters));
  }
  timed.macs = timed.macs / work.bounds->rows * (bounds.back() - bounds.front());
}

void EnginePlayer::join_team(int32_t command, int32_t engine, const std::shared_ptr<const Script>& script) {
  for (const int32_t id : new_teams_) {
    if (teams_[id].script != script) continue;
    ++teams_[id].engines;
    record(teams_[id], engine);
    return;
  }
  Team& team = teams_[new_teams_.emplace_back(teams_.take())];
  team.script = script;
  team.command = command;
  team.engines = 1;
  team.records.clear();
  record(team, engine);
}

void EnginePlayer::record(Team& team, int32_t engine) {
  TimedEngines* last = team.records.empty() ? nullptr : &timeline_.engines[team.records.back()];
  if (last != nullptr && last->first_engine + last->engines == engine) {
    ++last->engines;
    return;
  }
  team.records.push_back(timeline_.engines.size());
  timeline_.engines.push_back({team.command, engine, 1});
}

std::optional<int32_t> EnginePlayer::resume(int32_t team, double now_ns) {
  const int32_t command = teams_[team].command;
  return wait_for(team, teams_[team].player.resume(now_ns)) ? std::nullopt : std::optional(command);
}

// Returns whether there is a flow. If not, the team has halted.
bool EnginePlayer::wait_for(int32_t id, const std::optional<ScriptPlayer::Flow>& flow) {
  if (!flow) {
    halt(id);
    return false;
  }
  const Team& team = teams_[id];
  const LinkUse use{topology_.shared_memory(timeline_.commands[team.command].queue.chiplet),
                    flow->bytes * team.engines};
  network_.add({.owner = {FlowOwner::Engines, id},
                .begin_ns = flow->begin_ns,
                .bytes = use.bytes,
                .weight = static_cast<double>(team.engines),
                .max_bytes_per_ns = target_.engine.port_gb_per_s * team.engines,
                .uses = {&use, 1}});
  return true;
}

void EnginePlayer::halt(int32_t id) {
  const Team& team = teams_[id];
  const auto& busy_ns = team.player.busy_ns();
  TimedCommand& timed = timeline_.commands[team.command];
  for (size_t unit = 0; unit < kUnitCount; ++unit) timed.unit_ns[unit] += busy_ns[unit] * team.engines;
  for (const size_t record : team.records) {
    timeline_.engines[record].length_ns = team.player.clock_ns() - timed.work_start_ns;
    timeline_.engines[record].unit_ns = busy_ns;
  }
  timeline_.charge(target_, team.command, team.script->activity, team.engines);
  if (team.player.clock_ns() > timed.end_ns) {
    timed.end_ns = team.player.clock_ns();
    const auto* busiest = std::ranges::max_element(busy_ns);
    if (*busiest > 0) timed.limit = kLimitOfUnit[busiest - busy_ns.begin()];
  }
  teams_.give_back(id);
}

}  // namespace tilecast::timing
