// Plays engine commands. The engines of a command that have the same script stay in step, so they play as one team.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "simulator/timing.h"
#include "simulator/timing/control_words.h"
#include "simulator/timing/network.h"
#include "simulator/timing/pool.h"
#include "simulator/timing/script_cache.h"
#include "simulator/timing/topology.h"

namespace tilecast::timing {

class EnginePlayer {
 public:
  EnginePlayer(const Executable& executable, const Topology& topology, const ControlWords& words, Network& network,
               ScriptCache& scripts, Timeline& timeline)
      : target_(executable.target),
        topology_(topology),
        words_(words),
        network_(network),
        timeline_(timeline),
        scripts_(scripts),
        routed_scripts_(executable) {}

  // Starts one of the timeline's commands, and returns the number of its teams that wait for a flow.
  // A team that halts raises the command's end_ns, which may lie in the future.
  int32_t start(int32_t command, const EngineWork& work);
  // Carries on after a team's flow has ended. If the team halts, returns its command.
  std::optional<int32_t> resume(int32_t team, double now_ns);

 private:
  struct Team {
    std::shared_ptr<const Script> script;
    int32_t command = 0;
    int32_t engines = 0;
    ScriptPlayer player;
    std::vector<size_t> records;  // in the timeline's engines
  };

  void form_teams(int32_t command, const EngineWork& work);
  void form_teams_for_groups(int32_t command, const EngineWork& work);
  void join_team(int32_t command, int32_t engine, const std::shared_ptr<const Script>& script);
  void record(Team& team, int32_t engine);
  bool wait_for(int32_t id, const std::optional<ScriptPlayer::Flow>& flow);
  void halt(int32_t id);

  const Target& target_;
  const Topology& topology_;
  const ControlWords& words_;
  Network& network_;
  Timeline& timeline_;
  ScriptCache& scripts_;
  ScriptCache routed_scripts_;
  Pool<Team> teams_;
  std::vector<int32_t> new_teams_;  // of the command being started
};

}  // namespace tilecast::timing
