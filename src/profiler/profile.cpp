#include "profiler/profile.h"

#include <algorithm>

#include "profiler/names.h"
#include "profiler/summarise.h"
#include "profiler/trace.h"
#include "support/error.h"
#include "support/file.h"

namespace tilecast {
namespace {

constexpr int64_t kMaxCalls = 1'000'000;

}  // namespace

Profile::Profile(std::shared_ptr<const Executable> executable, int64_t calls, int64_t in_flight,
                 const PlannedCall& call)
    : executable_(std::move(executable)) {
  if (calls < 1 || calls > kMaxCalls) fail(ErrorKind::Input, "calls is {}; it must be from 1 to {}", calls, kMaxCalls);
  DerivedCall derived = derive_call(*executable_, call.entry, call.inputs);
  assumptions_ = std::move(derived.assumptions);
  timeline_ = simulate_timing(*executable_, std::vector<const RecordedCall*>(calls, &derived.call), in_flight);
}

Profile::Profile(std::shared_ptr<const Executable> executable, const std::vector<PlannedCall>& calls, int64_t in_flight)
    : executable_(std::move(executable)) {
  std::vector<RecordedCall> recorded;
  for (const PlannedCall& call : calls) {
    DerivedCall derived = derive_call(*executable_, call.entry, call.inputs);
    recorded.push_back(std::move(derived.call));
    for (std::string& sentence : derived.assumptions) {
      if (std::ranges::find(assumptions_, sentence) == assumptions_.end()) assumptions_.push_back(std::move(sentence));
    }
  }
  simulate(recorded, in_flight);
}

Profile::Profile(std::shared_ptr<const Executable> executable, const std::vector<RecordedCall>& calls,
                 int64_t in_flight)
    : executable_(std::move(executable)) {
  simulate(calls, in_flight);
}

void Profile::simulate(const std::vector<RecordedCall>& calls, int64_t in_flight) {
  std::vector<const RecordedCall*> pointers;
  pointers.reserve(calls.size());
  for (const RecordedCall& call : calls) pointers.push_back(&call);
  timeline_ = simulate_timing(*executable_, pointers, in_flight);
}

Summary Profile::summary() const {
  Summary summary = profiler::summarise(*executable_, timeline_);
  summary.assumptions = assumptions_;
  return summary;
}

std::vector<ProfiledCommand> Profile::commands() const {
  std::vector<std::string> names = profiler::command_names(*executable_, timeline_);
  std::vector<ProfiledCommand> commands;
  for (size_t index = 0; index < names.size(); ++index) {
    const TimedCommand& timed = timeline_.commands[index];
    if (timed.skipped) continue;
    commands.push_back({.call = timed.call,
                        .name = std::move(names[index]),
                        .kind = timed.queue.kind,
                        .chiplet = timed.queue.chiplet,
                        .layer = profiler::layer_name(*executable_, timeline_, timed),
                        .start_us = microseconds(timed.start_ns),
                        .duration_us = microseconds(timed.end_ns - timed.start_ns),
                        .bytes = timed.bytes,
                        .macs = timed.macs});
  }
  return commands;
}

void Profile::save_trace(const std::filesystem::path& path) const {
  write_file(path, profiler::encode_trace(*executable_, timeline_));
}

}  // namespace tilecast
