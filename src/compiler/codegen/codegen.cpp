#include "compiler/codegen/codegen.h"

#include <algorithm>

#include "compiler/codegen/pack_weights.h"
#include "graph/elements.h"

namespace tilecast {
namespace {

void relocate(Command& command, const Relocation& relocation, int64_t address) {
  Work& work = command.work;
  const size_t index = relocation.index;
  switch (relocation.field) {
    case Relocation::Field::Source:
      std::get<Transfer>(work).segments.edit()[index].source.offset += address;
      break;
    case Relocation::Field::Destination:
      std::get<Transfer>(work).segments.edit()[index].destination.offset += address;
      break;
    case Relocation::Field::OffsetWords:
      std::get<Transfer>(work).segments.edit()[index].offsets.value().words += address;
      break;
    case Relocation::Field::Predicate:
      command.predicate.value() += address;
      break;
    case Relocation::Field::ParameterWords:
      for (auto& parameter : std::get<EngineWork>(work).run_time_parameters) parameter.word += address;
      break;
    case Relocation::Field::BoundWords:
      std::get<EngineWork>(work).bounds.value().words += address;
      break;
    case Relocation::Field::ProgramAddress:
      std::get<EngineWork>(work).program_address += address;
      break;
    case Relocation::Field::Parameter:
      if (auto* control = std::get_if<ControlProgram>(&work)) {
        control->parameters[index] += address;
      } else {
        for (EngineWork::Launch& launch : std::get<EngineWork>(work).launches.edit())
          launch.parameters[index] += address;
      }
      break;
    case Relocation::Field::HostTensor:
      auto& host = std::get<HostOp>(work);
      (index < host.inputs.size() ? host.inputs[index] : host.outputs[index - host.inputs.size()]).address += address;
      break;
  }
}

std::vector<Port> ports_of(const std::vector<CommandList::BoundPort>& bound, const Allocation& allocation) {
  std::vector<Port> ports;
  for (const auto& [port, buffer] : bound) {
    ports.push_back(port);
    ports.back().address = allocation.addresses[index_of(buffer)];
  }
  return ports;
}

// Moves a command by the difference between two plans' addresses.
void move_command(Command& command, const Task& task, const Allocation& from, const Allocation& to) {
  const auto distance = [&](const Relocation& each) {
    return to.addresses[index_of(each.buffer)] - from.addresses[index_of(each.buffer)];
  };
  const auto shifts = [&](const Relocation& each) {
    return distance(each) == (each.field == Relocation::Field::Source ? distance(task.relocations.front()) : 0);
  };
  if (task.queue.kind == CommandKind::NeuralDma && std::ranges::all_of(task.relocations, shifts)) {
    std::get<Transfer>(command.work).source_shift = distance(task.relocations.front());
    return;
  }
  for (const Relocation& each : task.relocations) {
    if (distance(each) != 0) relocate(command, each, distance(each));
  }
}

// Its fetches fill buffers of their own, and so wait for nothing.
Block block_ahead(MemoryPlan& plan) {
  Block block;
  for (Task& task : plan.list.ahead) {
    Command& command = block.commands.emplace_back(std::move(task.command));
    command.queue = static_cast<int32_t>(std::ranges::find(block.queues, task.queue) - block.queues.begin());
    if (command.queue == std::ssize(block.queues)) block.queues.push_back(task.queue);
    for (const Relocation& relocation : task.relocations) {
      relocate(command, relocation, plan.allocation.addresses[index_of(relocation.buffer)]);
    }
  }
  return block;
}

Entry entry_of(const MemoryPlan& plan, Block block, int64_t compulsory_bytes) {
  Entry entry{.inputs = ports_of(plan.list.inputs, plan.allocation),
              .outputs = ports_of(plan.list.outputs, plan.allocation),
              .layers = plan.list.layers,
              .collectives = plan.list.collectives,
              .host_bytes = plan.allocation.host_bytes,
              .compulsory_bytes = compulsory_bytes};
  entry.blocks.push_back(std::move(block));
  return entry;
}

}  // namespace

Entry generate_entry(MemoryPlan& plan, const Schedule& schedule, int64_t compulsory_bytes, const Target& target) {
  Block block{.queues = schedule.queues};
  for (const Schedule::Item& item : schedule.items) {
    Task& task = plan.list.tasks[item.task];
    Command& command = block.commands.emplace_back(std::move(task.command));
    command.queue = item.queue;
    command.waits = item.waits;
    for (const Relocation& relocation : task.relocations) {
      relocate(command, relocation, plan.allocation.addresses[index_of(relocation.buffer)]);
    }
    if (item.is_urgent) std::get<Transfer>(command.work).weight = static_cast<int32_t>(target.dma.urgent_weight);
  }
  Entry entry = entry_of(plan, std::move(block), compulsory_bytes);
  if (!plan.list.ahead.empty()) entry.blocks.push_back(block_ahead(plan));
  return entry;
}

Entry repeat_entry(const MemoryPlan& plan, const MemoryPlan& original, const Schedule& schedule, const Entry& entry) {
  Block block = entry.blocks.front();
  for (size_t at = 0; at < block.commands.size(); ++at) {
    move_command(block.commands[at], original.list.tasks[schedule.items[at].task], original.allocation,
                 plan.allocation);
  }
  return entry_of(plan, std::move(block), entry.compulsory_bytes);
}

Executable link(Executable executable, DramImage image) {
  executable.programs = std::move(image.programs);
  executable.chiplets = std::move(image.chiplets);
  if (executable.timing_only.empty() && !std::ranges::all_of(image.weights, has_data, &DramImage::Weights::constant)) {
    executable.timing_only = "the model has no weights";
  }
  if (executable.timing_only.empty()) pack_weights(image.weights, executable.chiplets);
  return executable;
}

}  // namespace tilecast
