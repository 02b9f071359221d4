#include "compiler/allocate/dram.h"

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/ir/op_graph.h"

namespace tilecast {
namespace {

// Returns the bytes that they take.
int64_t place_programs(std::span<MemoryPlan> plans, DramImage& image) {
  std::map<std::vector<std::byte>, std::pair<int32_t, int64_t>> placed;
  int64_t end = 0;
  for (const Program& program : image.programs) end += std::ssize(encode(program));
  for (auto& [list, allocation, repeats, first_chiplet] : plans) {
    std::vector<int32_t> numbers;
    for (size_t at = 0; at < list.programs.size(); ++at) {
      const auto [entry, is_new] =
          placed.try_emplace(encode(list.programs[at]), static_cast<int32_t>(image.programs.size()), end);
      if (is_new) {
        image.programs.push_back(list.programs[at]);
        end += std::ssize(entry->first);
      }
      numbers.push_back(entry->second.first);
      allocation.addresses[index_of(list.program_buffers[at])] = entry->second.second;
    }
    for (Task& task : list.tasks) {
      if (auto* work = std::get_if<EngineWork>(&task.command.work)) work->program = numbers[work->program];
      if (auto* work = std::get_if<ControlProgram>(&task.command.work)) work->program = numbers[work->program];
    }
  }
  return round_up(end, kBufferAlignmentBytes);
}

// A constant that several graphs read in the same layout is stored once.
void place_weights(std::span<MemoryPlan> plans, DramImage& image) {
  std::map<std::pair<int32_t, ConstantKey>, int64_t> addresses;
  for (auto& [list, allocation, repeats, first_chiplet] : plans) {
    for (const auto& [id, format, constant] : list.weights) {
      const Buffer& buffer = list[id];
      const int32_t chiplet = first_chiplet + buffer.chiplet;
      int64_t& end = image.chiplets[chiplet].state_offset;
      const auto [entry, is_new] = addresses.try_emplace({chiplet, key_of(constant, format)}, end);
      allocation.addresses[index_of(id)] = entry->second;
      if (!is_new || buffer.size_bytes == 0) continue;
      image.weights.push_back({chiplet, end, format, constant});
      end += round_up(buffer.size_bytes, kBufferAlignmentBytes);
    }
  }
}

// Those with initial values come first, so that the values continue the weights.
void place_states(std::span<MemoryPlan> plans, bool with_initial_values, DramImage& image) {
  for (auto& [list, allocation, repeats, first_chiplet] : plans) {
    for (const auto& [id, format, state] : list.states) {
      if (state->initial.has_value() != with_initial_values) continue;
      const Buffer& buffer = list[id];
      const int32_t chiplet = first_chiplet + buffer.chiplet;
      DramLayout& layout = image.chiplets[chiplet];
      const auto [entry, is_new] = image.state_addresses.try_emplace({chiplet, state->name}, layout.work_offset);
      allocation.addresses[index_of(id)] = entry->second;
      if (!is_new) continue;
      layout.states.push_back({state->name, entry->second, buffer.size_bytes, state->outlasts_call});
      if (state->initial) image.weights.push_back({chiplet, entry->second, format, *state->initial});
      layout.work_offset += round_up(buffer.size_bytes, kBufferAlignmentBytes);
    }
  }
}

void place_work(MemoryPlan& plan, DramImage& image) {
  for (size_t index = 0; index < plan.list.buffers.size(); ++index) {
    const Buffer& buffer = plan.list.buffers[index];
    if (buffer.space != Space::Dram || buffer.outlasts_calls()) continue;
    plan.allocation.addresses[index] += image.chiplets[plan.first_chiplet + buffer.chiplet].work_offset;
  }
  for (size_t chiplet = 0; chiplet < plan.allocation.work_bytes.size(); ++chiplet) {
    DramLayout& layout = image.chiplets[plan.first_chiplet + chiplet];
    layout.slots_offset = std::max(layout.slots_offset, layout.work_offset + plan.allocation.work_bytes[chiplet]);
    layout.slot_bytes = std::max(layout.slot_bytes, plan.allocation.slot_bytes[chiplet]);
  }
}

}  // namespace

DramImage lay_out_dram(std::span<MemoryPlan> plans, std::vector<Program> first) {
  DramImage image{.programs = std::move(first)};
  const int64_t program_bytes = place_programs(plans, image);
  image.chiplets.assign(plans.back().first_chiplet + plans.back().allocation.work_bytes.size(),
                        {.weights_offset = program_bytes, .state_offset = program_bytes});

  place_weights(plans, image);
  for (DramLayout& layout : image.chiplets) layout.work_offset = layout.state_offset;
  place_states(plans, true, image);
  place_states(plans, false, image);
  for (MemoryPlan& plan : plans) place_work(plan, image);
  return image;
}

}  // namespace tilecast
