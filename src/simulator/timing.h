// The timing simulator: when each command of some calls starts and ends. docs/timing.md describes the model.
//
// It never reads a tensor. It replays a control record, which comes from a run with values or is derived here.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "executable/executable.h"
#include "isa/activity.h"
#include "isa/tile_op.h"
#include "simulator/control_record.h"

namespace tilecast {

// Where and when a call is made.
struct Dispatch {
  std::optional<int32_t> replica;  // by default they take turns
  // Of its replica, itself included. With 1, it needs the results of all earlier calls.
  std::optional<int64_t> most_in_flight;
};

struct RecordedCall {
  int32_t entry = 0;
  ControlRecord record;
  Dispatch dispatch;
};

// Port name -> all its elements, for small integer inputs such as a position.
using KnownInputs = std::map<std::string, std::vector<int64_t>>;

struct DerivedCall {
  RecordedCall call;
  std::vector<std::string> assumptions;  // one sentence for each guess that can affect time
};

// How tokens choose experts in a run without values: the nth most popular is 1 / n^skew as likely as the first.
struct RoutingDraw {
  double skew = 0;
  uint64_t seed = 0;
};

// Runs an entry's control programs without values. Routing is drawn; whatever else does not come from `inputs` reads
// as 0.
DerivedCall derive_call(const Executable& executable, int32_t entry, const KnownInputs& inputs = {},
                        const RoutingDraw& routing = {});

// What sets the pace of a command's work.
enum class Limit : uint8_t { Tensor, Vector, Ports, Dram, DieLink, HostLink, DeviceLink, Sync, Host };
inline constexpr int kLimitCount = static_cast<int>(Limit::Host) + 1;
std::string_view name_of(Limit limit);

inline constexpr int32_t kNoCommand = -1;

struct TimedCommand {
  const Command* command = nullptr;  // in the executable, or in the timeline's own blocks
  Queue queue;
  int32_t call = 0;
  int32_t cause = kNoCommand;  // the command that it last waited for, which may belong to another call
  bool skipped = false;        // by its predicate
  Limit limit = Limit::Sync;
  double start_ns = 0;
  double work_start_ns = 0;  // after its start-up latency
  double end_ns = 0;
  int64_t bytes = 0;                         // moved by a transfer, or read and written by the host
  int64_t macs = 0;                          // the command's own, less what run-time parameters left out
  std::array<double, kUnitCount> unit_ns{};  // busy time, summed over its engines
  double energy_pj = 0;                      // of its activities
};

// What neighbouring engines with the same work each did in one command.
struct TimedEngines {
  int32_t command = 0;
  int32_t first_engine = 0;
  int32_t engines = 0;
  double length_ns = 0;  // from the command's work_start_ns
  std::array<double, kUnitCount> unit_ns{};
};

// One run of a block. Its commands follow one another in Timeline::commands, in the block's order.
struct TimedVisit {
  int32_t call = 0;
  const Block* block = nullptr;
  int32_t first_command = 0;
};

struct TimedCall {
  int32_t entry = 0;
  int32_t first_command = 0;
  int32_t end_command = 0;
  int32_t last_to_end = kNoCommand;
  double start_ns = 0;  // the driver's cost lies inside these two, half at each end
  double end_ns = 0;
  int32_t replica = 0;
  std::vector<double> stage_ns;  // how long it owns each stage
};

// Bytes that a transfer read from, or wrote to, one chiplet's DRAM.
struct DramTraffic {
  int32_t command = 0;
  int32_t chiplet = 0;
  int64_t bytes = 0;
};

// A step in a quantity that a chiplet has, such as the rate of its DRAM.
struct LevelChange {
  double time_ns = 0;
  int32_t chiplet = 0;
  double change = 0;
};

struct Timeline {
  int32_t in_flight = 1;
  std::vector<TimedCall> calls;
  std::vector<TimedVisit> visits;
  std::vector<TimedCommand> commands;
  std::vector<TimedEngines> engines;
  std::vector<DramTraffic> dram_traffic;
  std::vector<LevelChange> dram_gb_per_s;
  ActivityCounts activity;                                   // of all commands
  std::vector<std::shared_ptr<const Block>> replica_blocks;  // the executable's, on the other replicas' devices

  void charge(const Target& target, int32_t command, const ActivityCounts& counts, double times = 1) {
    commands[command].energy_pj += energy_pj(target, counts) * times;
    activity.add(counts, times);
  }
};

// Times the calls in order, at most `in_flight` at once. The result points into the executable, whose structure must
// be sound. A deadlock is ErrorKind::Hazard, and slots that do not fit DRAM are ErrorKind::Capacity.
Timeline simulate_timing(const Executable& executable, std::span<const RecordedCall* const> calls, int64_t in_flight);

}  // namespace tilecast
