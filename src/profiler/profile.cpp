#include "profiler/profile.h"

#include <algorithm>

#include "profiler/names.h"
#include "profiler/sram.h"
#include "profiler/summarise.h"
#include "profiler/trace.h"
#include "support/error.h"
#include "support/file.h"

namespace tilecast {
namespace {

constexpr int64_t kMaxCalls = 1'000'000;

std::vector<bool> find_critical(const Timeline& timeline) {
  std::vector<bool> critical(timeline.commands.size());
  for (const TimedCall& call : timeline.calls) {
    for (int32_t index = call.last_to_end; index >= call.first_command && index < call.end_command;
         index = timeline.commands[index].cause) {
      critical[index] = true;
    }
  }
  return critical;
}

}  // namespace

Profile::Profile(std::shared_ptr<const Executable> executable, int64_t calls, int64_t in_flight,
                 const PlannedCall& call)
    : executable_(std::move(executable)) {
  if (calls < 1 || calls > kMaxCalls) fail(ErrorKind::Input, "calls is {}; it must be from 1 to {}", calls, kMaxCalls);
  DerivedCall derived = derive_call(*executable_, call.entry, call.inputs);
  assumptions_ = std::move(derived.assumptions);
  recorded_.push_back(std::move(derived.call));
  timeline_ = simulate_timing(*executable_, calls_to_time(calls), in_flight);
}

Profile::Profile(std::shared_ptr<const Executable> executable, const std::vector<PlannedCall>& calls, int64_t in_flight)
    : executable_(std::move(executable)) {
  for (const PlannedCall& call : calls) {
    DerivedCall derived = derive_call(*executable_, call.entry, call.inputs);
    recorded_.push_back(std::move(derived.call));
    for (std::string& sentence : derived.assumptions) {
      if (std::ranges::find(assumptions_, sentence) == assumptions_.end()) assumptions_.push_back(std::move(sentence));
    }
  }
  timeline_ = simulate_timing(*executable_, calls_to_time(calls.size()), in_flight);
}

Profile::Profile(std::shared_ptr<const Executable> executable, const std::vector<RecordedCall>& calls,
                 int64_t in_flight)
    : executable_(std::move(executable)), recorded_(calls) {
  timeline_ = simulate_timing(*executable_, calls_to_time(calls.size()), in_flight);
}

std::vector<const RecordedCall*> Profile::calls_to_time(size_t calls) const {
  std::vector<const RecordedCall*> pointers;
  pointers.reserve(calls);
  for (size_t call = 0; call < calls; ++call) pointers.push_back(&recorded_[call % recorded_.size()]);
  return pointers;
}

Summary Profile::summary() const {
  Summary summary = profiler::summarise(*executable_, timeline_);
  summary.assumptions = assumptions_;
  return summary;
}

std::vector<ProfiledCommand> Profile::commands() const {
  std::vector<std::string> names = profiler::command_names(*executable_, timeline_);
  const std::vector<bool> critical = find_critical(timeline_);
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
                        .macs = timed.macs,
                        .critical = critical[index]});
  }
  return commands;
}

std::vector<ProfiledBlock> Profile::sram_blocks() const {
  std::vector<ProfiledBlock> blocks;
  profiler::visit_sram_blocks(*executable_, timeline_, [&](const profiler::SramBlock& block) {
    if (block.engine > 0) return;
    blocks.push_back({.chiplet = block.chiplet,
                      .shared = block.engine == profiler::kSharedMemory,
                      .layer = profiler::layer_name(*executable_, timeline_, *block.writer),
                      .address = block.address,
                      .bytes = block.bytes,
                      .start_us = microseconds(block.start_ns),
                      .duration_us = microseconds(block.end_ns - block.start_ns)});
  });
  return blocks;
}

std::vector<Finding> Profile::findings() const {
  // Repeats of a call that do not overlap all take the same time.
  const size_t calls = timeline_.in_flight == 1 ? recorded_.size() : timeline_.calls.size();
  return profiler::measure_findings(*executable_, calls_to_time(calls), summary());
}

void Profile::save_trace(const std::filesystem::path& path) const {
  write_file(path, profiler::encode_trace(*executable_, timeline_));
}

}  // namespace tilecast
