// The simulated timing of some calls as a summary, a list of commands and a Perfetto trace.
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
  RoutingDraw routing;
  Dispatch dispatch;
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

// What some neighbouring engines each did in one command, after its start-up.
struct ProfiledEngines {
  int32_t chiplet = 0;
  int32_t first_engine = 0;
  int32_t engines = 0;
  std::string layer;
  double start_us = 0;
  double duration_us = 0;
  double tensor_us = 0;
  double vector_us = 0;
};

struct ProfiledEntry {
  const Executable* executable = nullptr;
  const Entry* entry = nullptr;
};

// Constructors run the timing simulator. Bad arguments are ErrorKind::Input.
class Profile {
 public:
  using Call = std::pair<std::shared_ptr<const Executable>, RecordedCall>;

  // Timing only: `calls` calls like `call`, at most `in_flight` of them at a time.
  Profile(const std::shared_ptr<const Executable>& executable, int64_t calls, int64_t in_flight,
          const PlannedCall& call = {});
  // Likewise of the entry or bucket of this name, by default the first.
  static Profile of_entry(const std::shared_ptr<const Executable>& executable, std::optional<std::string_view> name,
                          int64_t calls, int64_t in_flight);
  // Timing only, of calls that differ.
  Profile(const std::shared_ptr<const Executable>& executable, const std::vector<PlannedCall>& calls,
          int64_t in_flight);
  // Of calls that ran with values. A RecordedCall is {entry, ControlRecord}.
  Profile(const std::shared_ptr<const Executable>& executable, const std::vector<RecordedCall>& calls,
          int64_t in_flight);
  // Of calls of any executables. Each waits for the earlier calls of other executables.
  Profile(std::vector<Call> calls, int64_t in_flight);

  Summary summary() const;
  // By call, then in the executable's order. Commands that a predicate skipped are left out.
  std::vector<ProfiledCommand> commands() const;
  std::vector<ProfiledBlock> sram_blocks() const;
  std::vector<ProfiledEngines> engines() const;
  // Each that was called, once.
  std::vector<ProfiledEntry> entries() const;
  // Times the calls again, about ten times.
  std::vector<Finding> findings() const;
  // The first call's.
  const Target& target() const { return recorded_[0].first->target; }
  std::string trace() const;
  void save_trace(const std::filesystem::path& path) const;

 private:
  // `recorded_`, as many times over as makes `calls` calls.
  std::vector<profiler::Stretch> stretches(size_t calls) const;
  void add_planned(const std::shared_ptr<const Executable>& executable, const PlannedCall& call);
  void assume(std::string sentence);
  void time(size_t calls, int64_t in_flight);

  std::vector<std::string> assumptions_;
  std::vector<Call> recorded_;
  std::vector<profiler::Part> parts_;
};

}  // namespace tilecast
