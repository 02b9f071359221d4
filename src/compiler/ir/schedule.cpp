#include "compiler/ir/schedule.h"

#include <fmt/ranges.h>

#include "support/error.h"

namespace tilecast {

std::string to_text(const Dependencies& dependencies) {
  std::string text;
  for (size_t task = 0; task < dependencies.before.size(); ++task) {
    text += fmt::format("task {} after [{}]\n", task, fmt::join(dependencies.before[task], ", "));
  }
  return text;
}

void verify(const Dependencies& dependencies) {
  for (size_t task = 0; task < dependencies.before.size(); ++task) {
    const std::vector<int32_t>& before = dependencies.before[task];
    ensure(before.empty() || static_cast<size_t>(before.back()) < task, "task {} depends on a later one", task);
  }
}

std::string to_text(const Schedule& schedule) {
  std::string text;
  for (size_t index = 0; index < schedule.queues.size(); ++index) {
    const Queue& queue = schedule.queues[index];
    text += fmt::format("q{}: {} {}.{}\n", index, name_of(queue.kind), queue.chiplet, queue.channel);
  }
  for (const Schedule::Item& item : schedule.items) {
    text +=
        fmt::format("{:10.0f} ns q{} task {}{}", item.start_ns, item.queue, item.task, item.is_urgent ? " urgent" : "");
    for (const Wait& wait : item.waits) text += fmt::format(", q{} >= {}", wait.queue, wait.count);
    text += "\n";
  }
  return text;
}

void verify(const Schedule& schedule) {
  std::vector<int32_t> counts(schedule.queues.size());
  for (const Schedule::Item& item : schedule.items) {
    for (const Wait& wait : item.waits) {
      ensure(wait.count <= counts[wait.queue], "task {} waits for a later command", item.task);
    }
    ++counts[item.queue];
  }
}

}  // namespace tilecast
