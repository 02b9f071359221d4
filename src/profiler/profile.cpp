#include "profiler/profile.h"

#include <algorithm>

#include "executable/entries.h"
#include "profiler/names.h"
#include "profiler/sram.h"
#include "profiler/trace.h"
#include "support/error.h"
#include "support/file.h"
#include "support/text.h"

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

void list_commands(const profiler::Part& part, std::vector<ProfiledCommand>& commands) {
  std::vector<std::string> names = profiler::command_names(part);
  const std::vector<bool> critical = find_critical(part.timeline);
  for (size_t index = 0; index < names.size(); ++index) {
    const TimedCommand& timed = part.timeline.commands[index];
    if (timed.skipped) continue;
    commands.push_back({.call = part.call_numbers[timed.call],
                        .name = std::move(names[index]),
                        .kind = timed.queue.kind,
                        .chiplet = timed.queue.chiplet,
                        .layer = profiler::layer_name(*part.executable, part.timeline, timed),
                        .start_us = microseconds(timed.start_ns),
                        .duration_us = microseconds(timed.end_ns - timed.start_ns),
                        .bytes = timed.bytes,
                        .macs = timed.macs,
                        .critical = critical[index]});
  }
}

}  // namespace

Profile::Profile(const std::shared_ptr<const Executable>& executable, int64_t calls, int64_t in_flight,
                 const PlannedCall& call) {
  if (calls < 1 || calls > kMaxCalls) fail(ErrorKind::Input, "calls is {}; it must be from 1 to {}", calls, kMaxCalls);
  add_planned(executable, call);
  time(calls, in_flight);
}

Profile::Profile(const std::shared_ptr<const Executable>& executable, const std::vector<PlannedCall>& calls,
                 int64_t in_flight) {
  for (const PlannedCall& call : calls) add_planned(executable, call);
  time(calls.size(), in_flight);
}

Profile::Profile(const std::shared_ptr<const Executable>& executable, const std::vector<RecordedCall>& calls,
                 int64_t in_flight) {
  for (const RecordedCall& call : calls) recorded_.emplace_back(executable, call);
  time(calls.size(), in_flight);
}

Profile::Profile(std::vector<Call> calls, int64_t in_flight) : recorded_(std::move(calls)) {
  time(recorded_.size(), in_flight);
}

Profile Profile::of_entry(const std::shared_ptr<const Executable>& executable, std::optional<std::string_view> name,
                          int64_t calls, int64_t in_flight) {
  const std::vector<int32_t> buckets = find_buckets(*executable, name);
  Profile profile(executable, calls, in_flight, {buckets.front()});
  if (buckets.size() > 1) {
    profile.assume(
        fmt::format("The inputs are those of {}, the first of {} buckets. To time another, name it as the entry.",
                    printable(executable->entries[buckets.front()].name), buckets.size()));
  }
  return profile;
}

void Profile::assume(std::string sentence) {
  if (std::ranges::find(assumptions_, sentence) == assumptions_.end()) assumptions_.push_back(std::move(sentence));
}

void Profile::add_planned(const std::shared_ptr<const Executable>& executable, const PlannedCall& call) {
  DerivedCall derived = derive_call(*executable, call.entry, call.inputs, call.routing);
  derived.call.dispatch = call.dispatch;
  recorded_.emplace_back(executable, std::move(derived.call));
  for (std::string& sentence : derived.assumptions) assume(std::move(sentence));
}

void Profile::time(size_t calls, int64_t in_flight) {
  if (calls == 0) fail(ErrorKind::Input, "this profile holds no call: run or submit one first");
  parts_ = profiler::time_stretches(stretches(calls), in_flight);
}

std::vector<profiler::Stretch> Profile::stretches(size_t calls) const {
  std::vector<profiler::Stretch> stretches;
  for (size_t at = 0; at < calls; ++at) {
    const auto& [executable, call] = recorded_[at % recorded_.size()];
    if (stretches.empty() || stretches.back().executable != executable.get()) stretches.push_back({executable.get()});
    stretches.back().calls.push_back(&call);
  }
  return stretches;
}

Summary Profile::summary() const {
  Summary summary = profiler::summarise(parts_);
  summary.assumptions = assumptions_;
  return summary;
}

std::vector<ProfiledCommand> Profile::commands() const {
  std::vector<ProfiledCommand> commands;
  for (const profiler::Part& part : parts_) list_commands(part, commands);
  if (parts_.size() > 1) std::ranges::stable_sort(commands, {}, &ProfiledCommand::call);
  return commands;
}

std::vector<ProfiledBlock> Profile::sram_blocks() const {
  std::vector<ProfiledBlock> blocks;
  for (const profiler::Part& part : parts_) {
    profiler::visit_sram_blocks(*part.executable, part.timeline, [&](const profiler::SramBlock& block) {
      if (block.engine > 0) return;
      blocks.push_back({.chiplet = block.chiplet,
                        .shared = block.engine == profiler::kSharedMemory,
                        .layer = profiler::layer_name(*part.executable, part.timeline, *block.writer),
                        .address = block.address,
                        .bytes = block.bytes,
                        .start_us = microseconds(block.start_ns),
                        .duration_us = microseconds(block.end_ns - block.start_ns)});
    });
  }
  return blocks;
}

std::vector<ProfiledEngines> Profile::engines() const {
  std::vector<ProfiledEngines> all;
  for (const profiler::Part& part : parts_) {
    for (const TimedEngines& each : part.timeline.engines) {
      const TimedCommand& timed = part.timeline.commands[each.command];
      all.push_back({.chiplet = timed.queue.chiplet,
                     .first_engine = each.first_engine,
                     .engines = each.engines,
                     .layer = profiler::layer_name(*part.executable, part.timeline, timed),
                     .start_us = microseconds(timed.work_start_ns),
                     .duration_us = microseconds(each.length_ns),
                     .tensor_us = microseconds(each.unit_ns[static_cast<size_t>(Unit::Tensor)]),
                     .vector_us = microseconds(each.unit_ns[static_cast<size_t>(Unit::Vector)])});
    }
  }
  return all;
}

std::vector<ProfiledEntry> Profile::entries() const {
  std::vector<ProfiledEntry> entries;
  for (const auto& [executable, call] : recorded_) {
    const Entry* entry = &executable->entries[call.entry];
    if (std::ranges::count(entries, entry, &ProfiledEntry::entry) == 0) entries.push_back({executable.get(), entry});
  }
  return entries;
}

std::vector<Finding> Profile::findings() const {
  const Summary before = summary();
  // Repeats of a call that do not overlap all take the same time.
  return profiler::measure_findings(stretches(before.in_flight == 1 ? recorded_.size() : before.calls), before);
}

std::string Profile::trace() const { return profiler::encode_trace(parts_); }

void Profile::save_trace(const std::filesystem::path& path) const { write_file(path, trace()); }

}  // namespace tilecast
