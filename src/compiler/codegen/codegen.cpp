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
      std::get<Transfer>(work).segments[index].source.offset += address;
      break;
    case Relocation::Field::Destination:
      std::get<Transfer>(work).segments[index].destination.offset += address;
      break;
    case Relocation::Field::OffsetWords:
      std::get<Transfer>(work).segments[index].offsets.value().words += address;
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
        for (EngineWork::Launch& launch : std::get<EngineWork>(work).launches) launch.parameters[index] += address;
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

}  // namespace

Entry generate_entry(std::span<const MemoryPlan> plans, size_t plan, const Schedule& schedule, int64_t compulsory_bytes,
                     const Target& target) {
  const auto& [list, allocation, repeats] = plans[plan];
  const std::vector<Task>& tasks = plans[repeats.value_or(plan)].list.tasks;
  Block block{.queues = schedule.queues};
  block.commands.reserve(tasks.size());
  for (const Schedule::Item& item : schedule.items) {
    const Task& task = tasks[item.task];
    Command& command = block.commands.emplace_back(task.command);
    command.queue = item.queue;
    command.waits = item.waits;
    for (const Relocation& relocation : task.relocations) {
      relocate(command, relocation, allocation.addresses[index_of(relocation.buffer)]);
    }
    if (item.is_urgent) std::get<Transfer>(command.work).weight = static_cast<int32_t>(target.dma.urgent_weight);
  }
  Entry entry{.inputs = ports_of(list.inputs, allocation),
              .outputs = ports_of(list.outputs, allocation),
              .layers = list.layers,
              .collectives = list.collectives,
              .host_bytes = allocation.host_bytes,
              .compulsory_bytes = compulsory_bytes};
  entry.blocks.push_back(std::move(block));
  return entry;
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
