// The simulated timing of some calls of an executable, as a summary, a list of commands and a Perfetto trace.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "executable/executable.h"
#include "profiler/findings.h"
#include "profiler/summary.h"
#include "simulator/timing.h"

namespace tilecast {

// A call to be timed without values.
struct PlannedCall {
  int32_t entry = 0;
  KnownInputs inputs;  // port name -> all its elements, for small integer inputs such as a position
};

struct ProfiledCommand {
  int32_t call = 0;
  std::string name;  // as in the trace
  CommandKind kind = CommandKind::Host;
  int32_t chiplet = 0;  // numbered across the system
  std::string layer;
  double start_us = 0;
  double duration_us = 0;
  int64_t bytes = 0;
  int64_t macs = 0;
  bool critical = false;  // on its call's critical path
};

// Bytes of SRAM, from the start of the command that wrote them to the end of the last that read them.
struct ProfiledBlock {
  int32_t chiplet = 0;
  bool shared = false;  // else in the scratchpad of the chiplet's first engine
  std::string layer;
  int64_t address = 0;
  int64_t bytes = 0;
  double start_us = 0;
  double duration_us = 0;
};

// Constructors run the timing simulator. Bad arguments are ErrorKind::Input.
class Profile {
 public:
  // Timing only: `calls` calls like `call`, at most `in_flight` of them at a time.
  Profile(std::shared_ptr<const Executable> executable, int64_t calls, int64_t in_flight, const PlannedCall& call = {});
  // Timing only, of calls that differ.
  Profile(std::shared_ptr<const Executable> executable, const std::vector<PlannedCall>& calls, int64_t in_flight);
  // Of calls that ran with values. A RecordedCall is {entry, ControlRecord}.
  Profile(std::shared_ptr<const Executable> executable, const std::vector<RecordedCall>& calls, int64_t in_flight);

  Summary summary() const;
  // By call, then in the executable's order. Commands that a predicate skipped are left out.
  std::vector<ProfiledCommand> commands() const;
  std::vector<ProfiledBlock> sram_blocks() const;
  // Times the calls again, about ten times.
  std::vector<Finding> findings() const;
  const Target& target() const { return executable_->target; }
  void save_trace(const std::filesystem::path& path) const;

 private:
  // `recorded_`, as many times over as makes `calls` calls.
  std::vector<const RecordedCall*> calls_to_time(size_t calls) const;

  std::shared_ptr<const Executable> executable_;
  std::vector<std::string> assumptions_;
  std::vector<RecordedCall> recorded_;
  Timeline timeline_;
};

}  // namespace tilecast
