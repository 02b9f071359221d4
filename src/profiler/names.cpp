#include "profiler/names.h"

#include <fmt/format.h>

#include <unordered_map>

namespace tilecast::profiler {

const std::string& layer_name(const Executable& executable, const Timeline& timeline, const TimedCommand& command) {
  return executable.entries[timeline.calls[command.call].entry].layers[command.command->layer].name;
}

std::vector<std::string> command_names(const Part& part) {
  const Executable& executable = *part.executable;
  const Timeline& timeline = part.timeline;
  std::vector<std::string> names(timeline.commands.size());
  for (const TimedCall& call : timeline.calls) {
    std::unordered_map<std::string_view, int64_t> counts;
    for (int32_t index = call.first_command; index < call.end_command; ++index) {
      const TimedCommand& timed = timeline.commands[index];
      if (timed.skipped) continue;
      const std::string& layer = layer_name(executable, timeline, timed);
      names[index] = has_chiplet_layout(executable.target) && timed.queue.kind != CommandKind::Host
                         ? fmt::format("{0}_W{0}_{1}_{2}", part.call_numbers[timed.call], layer, counts[layer]++)
                         : fmt::format("{}_{}_{}", part.call_numbers[timed.call], layer, counts[layer]++);
    }
  }
  return names;
}

}  // namespace tilecast::profiler
