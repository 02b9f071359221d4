#include "compiler/ir/command_list.h"

#include <string_view>
#include <utility>

#include "isa/cost.h"
#include "support/error.h"

namespace tilecast {

void add_joined_layer(CommandList& list, const std::vector<int32_t>& parts) {
  constexpr std::string_view kFused = "fused(";
  Layer joined;
  for (const int32_t number : parts) {
    const Layer& part = list.layers[number];
    const bool is_fused = part.name.starts_with(kFused) && part.name.ends_with(')');
    joined.name += joined.name.empty() ? kFused : "+";
    joined.name += is_fused ? part.name.substr(kFused.size(), part.name.size() - kFused.size() - 1) : part.name;
    if (joined.kind.empty() || (part.precision && !joined.precision)) joined.kind = part.kind;
    if (part.precision) joined.precision = part.precision;
    if (part.weights) joined.weights = part.weights;
  }
  joined.name += ')';
  list.layers.push_back(std::move(joined));
  list.joined_layers.push_back(parts);
}

void remove_tasks(CommandList& list, const std::vector<bool>& is_removed) {
  std::vector<std::optional<int32_t>> numbers;
  int32_t kept = 0;
  for (Task& task : list.tasks) {
    if (task.follows) task.follows = numbers[*task.follows];
    const bool goes = is_removed[numbers.size()];
    numbers.push_back(goes ? task.follows : kept);
    if (goes) continue;
    if (Task& place = list.tasks[kept++]; &place != &task) place = std::move(task);
  }
  list.tasks.resize(kept);
}

double estimate_ns(const Task& task, const Target& target) {
  const Work& work = task.command.work;
  if (const auto* transfer = std::get_if<Transfer>(&work)) return transfer_ns(target, task.queue.kind, *transfer);
  if (task.program_ns > 0) return task.program_ns;
  const auto* host = std::get_if<HostOp>(&work);
  return startup_ns(target, task.queue.kind) + (host != nullptr ? host_ns(target, *host) : 0);
}

std::string heading(const CommandList& list, size_t task) {
  const Task& named = list.tasks[task];
  return fmt::format("task {} {} {}.{} {}", task, name_of(named.queue.kind), named.queue.chiplet, named.queue.channel,
                     list.layers[named.command.layer].name);
}

std::string to_text(const CommandList& list) {
  std::string text;
  for (size_t index = 0; index < list.buffers.size(); ++index) {
    const Buffer& buffer = list.buffers[index];
    text += fmt::format("b{}: {} in {} {}, ticks {} to {}\n", index, bytes_text(buffer.size_bytes),
                        name_of(buffer.space), buffer.chiplet, buffer.first_tick, buffer.last_tick);
  }
  for (size_t index = 0; index < list.tasks.size(); ++index) {
    text += heading(list, index) + ":";
    for (const Use& use : list.tasks[index].uses) {
      text += fmt::format(" {} b{}", use.writes ? "writes" : "reads", index_of(use.buffer));
      if (!use.box.begin.empty()) text += shape_text(use.box.begin) + "+" + shape_text(use.box.extents);
    }
    text += "\n";
  }
  return text;
}

void verify(const CommandList& list) {
  std::vector<bool> is_written(list.buffers.size());
  for (const CommandList::BoundPort& input : list.inputs) is_written[index_of(input.buffer)] = true;
  for (const CommandList::Weights& weights : list.weights) is_written[index_of(weights.buffer)] = true;
  for (const CommandList::State& state : list.states) is_written[index_of(state.buffer)] = true;
  for (BufferId program : list.program_buffers) is_written[index_of(program)] = true;
  for (size_t index = 0; index < list.tasks.size(); ++index) {
    for (const Use& use : list.tasks[index].uses) {
      ensure(use.writes || is_written[index_of(use.buffer)], "task {} reads buffer {} before it is written", index,
             index_of(use.buffer));
      is_written[index_of(use.buffer)] = true;
    }
  }
}

}  // namespace tilecast
