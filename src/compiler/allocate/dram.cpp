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
  for (auto& [list, allocation] : plans) {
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

// Gives buffers with the same chiplet and key one address, and appends the others at the chiplet's `end`.
template <typename Key>
class Shelf {
 public:
  Shelf(DramImage& image, int64_t DramLayout::*end) : image_(image), end_(end) {}

  // Returns whether it is the first with its key.
  bool place(MemoryPlan& plan, BufferId id, Key key) {
    const Buffer& buffer = plan.list[id];
    int64_t& end = image_.chiplets[buffer.chiplet].*end_;
    const auto [entry, is_new] = addresses_.try_emplace({buffer.chiplet, std::move(key)}, end);
    if (is_new) end += round_up(buffer.size_bytes, kBufferAlignmentBytes);
    plan.allocation.addresses[index_of(id)] = entry->second;
    return is_new;
  }

 private:
  DramImage& image_;
  int64_t DramLayout::*end_;
  std::map<std::pair<int32_t, Key>, int64_t> addresses_;
};

void place_work(MemoryPlan& plan, DramImage& image) {
  for (size_t index = 0; index < plan.list.buffers.size(); ++index) {
    const Buffer& buffer = plan.list.buffers[index];
    if (buffer.space != Space::Dram || buffer.outlasts_calls()) continue;
    plan.allocation.addresses[index] += image.chiplets[buffer.chiplet].work_offset;
  }
  for (size_t chiplet = 0; chiplet < image.chiplets.size(); ++chiplet) {
    DramLayout& layout = image.chiplets[chiplet];
    layout.slots_offset = std::max(layout.slots_offset, layout.work_offset + plan.allocation.work_bytes[chiplet]);
    layout.slot_bytes = std::max(layout.slot_bytes, plan.allocation.slot_bytes[chiplet]);
  }
}

}  // namespace

DramImage lay_out_dram(std::span<MemoryPlan> plans, std::vector<Program> first) {
  DramImage image{.programs = std::move(first)};
  const int64_t program_bytes = place_programs(plans, image);
  image.chiplets.assign(plans.front().allocation.work_bytes.size(),
                        {.weights_offset = program_bytes, .state_offset = program_bytes});

  Shelf<ConstantKey> weights(image, &DramLayout::state_offset);
  for (MemoryPlan& plan : plans) {
    for (const auto& [buffer, format, constant] : plan.list.weights) {
      if (!weights.place(plan, buffer, key_of(constant, format)) || plan.list[buffer].size_bytes == 0) continue;
      image.weights.push_back(
          {plan.list[buffer].chiplet, plan.allocation.addresses[index_of(buffer)], format, constant});
    }
  }
  for (DramLayout& layout : image.chiplets) layout.work_offset = layout.state_offset;
  Shelf<std::string> states(image, &DramLayout::work_offset);
  for (MemoryPlan& plan : plans) {
    for (const auto& [buffer, name] : plan.list.states) states.place(plan, buffer, name);
  }
  for (MemoryPlan& plan : plans) place_work(plan, image);
  return image;
}

}  // namespace tilecast
