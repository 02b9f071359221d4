// How long an engine takes over a program. The compiler and the simulator both play programs with this.
//
// A *script* is what is left of one run of a program when only time matters: no addresses, only costs.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "isa/activity.h"
#include "isa/instruction.h"
#include "isa/leeway.h"
#include "isa/tile_op.h"
#include "target/target.h"

namespace tilecast {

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
  ActivityCounts activity;

  bool operator==(const Script&) const = default;
};

// Reuses the script's memory.
void write_script(const Target& target, const Program& program, std::span<const int64_t> parameters, Script& script);
// Also says how far each parameter can change and still give this script.
void write_script(const Target& target, const Program& program, std::span<const int64_t> parameters, Script& script,
                  std::vector<Leeway>& leeway);

// Only loads and stores depend on the rest of the system. So a player runs ahead until it must wait for some, and its
// caller says when those end.
class ScriptPlayer {
 public:
  struct Flow {
    double begin_ns = 0;
    double bytes = 0;
  };

  // These two return the bytes that the engine now waits for, or nothing if it has halted.
  std::optional<Flow> start(const Target& target, const Script& script, double now_ns);
  std::optional<Flow> resume(double flow_end_ns);

  double clock_ns() const { return clock_ns_; }
  const std::array<double, kUnitCount>& busy_ns() const { return busy_ns_; }

 private:
  struct Move {
    double issued_ns = 0;
    double bytes = 0;
  };

  std::optional<Flow> play();
  Flow next_flow();

  const Target* target_ = nullptr;
  std::span<const Script::Step> steps_;  // those still to come
  double clock_ns_ = 0;                  // of the scalar core
  double drained_ns_ = 0;                // when the array's results that were waited for have all arrived
  std::array<double, kUnitCount> free_ns_{};
  std::array<double, kUnitCount> busy_ns_{};
  std::vector<Move> moves_;  // the loads and stores since the last wait for them
  size_t next_move_ = 0;
  double moving_since_ns_ = 0;
};

// A whole command in which so many engines play the script, and no transfer competes with them.
double quiet_ns(const Target& target, const Script& script, int64_t engines);

}  // namespace tilecast
