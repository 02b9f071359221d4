#include "compiler/pin_for_loops.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "compiler/allocate/allocate.h"
#include "compiler/ir/fetches.h"
#include "isa/memories.h"

namespace tilecast {
namespace {

// Each is tried as the share of a memory that pinned buffers may take, until the others fit beside them.
constexpr auto kWeightsShares = std::to_array({1.0, 0.8, 0.6, 0.4, 0.2});
constexpr auto kVariablesShares = std::to_array({0.25, 0.02});
constexpr int64_t kKib = 1024;

using Plans = std::vector<MemoryPlan*>;

struct Pin {
  int32_t chiplet = 0;
  int64_t size_bytes = 0;
  std::vector<std::pair<MemoryPlan*, BufferId>> buffers;  // one in each plan that uses it
};

struct Outline {
  Plans all;
  Plans untimed;
  std::vector<Plans> loops;  // the outermost
  std::set<std::string> flags;
};

Outline outline_of(const Flow& flow, std::span<MemoryPlan> plans) {
  Outline outline;
  size_t loop_end = 0;
  for (size_t at = 0; at < flow.steps.size(); ++at) {
    const Flow::Step& step = flow.steps[at];
    if (const auto* decision = std::get_if<Flow::Decision>(&step.work)) {
      outline.flags.insert(decision->flag);
      if (decision->kind != Flow::Decision::Kind::NextTrip || at < loop_end) continue;
      outline.loops.emplace_back();
      loop_end = step.next;
    } else if (step.graph() != nullptr) {
      MemoryPlan* plan = outline.all.emplace_back(&plans[outline.all.size()]);
      if (!step.is_timed) outline.untimed.push_back(plan);
      if (at < loop_end) outline.loops.back().push_back(plan);
    }
  }
  return outline;
}

// Pins as many of the candidates as take up to `limit_bytes`, and takes their memory out of `room`. Returns those, or
// none if the plans' other buffers would no longer fit.
std::vector<Pin> try_to_pin(const std::vector<Pin>& candidates, Space space, double limit_bytes, const Plans& plans,
                            Target& room) {
  std::vector<Pin> pins;
  std::vector<int64_t> offsets;
  std::map<int32_t, int64_t> used;
  int64_t kib = 0;
  for (const Pin& pin : candidates) {
    const int64_t end = used[pin.chiplet] + round_up(pin.size_bytes, kBufferAlignmentBytes);
    if (real(end) > limit_bytes) continue;
    pins.push_back(pin);
    offsets.push_back(std::exchange(used[pin.chiplet], end));
    kib = std::max(kib, ceil_div(end, kKib));
  }
  Target rest = room;
  int64_t& size_kib =
      memory_of(rest, space) == Space::Shared ? rest.shared_memory.size_kib : rest.engine.scratchpad_kib;
  size_kib -= kib;

  std::vector<Buffer> before;
  for (const Pin& pin : pins) {
    for (const auto& [plan, id] : pin.buffers) {
      before.push_back(plan->list[id]);
      plan->list[id].space = space;
      plan->list[id].role = Buffer::Role::Pinned;
    }
  }
  std::vector<Allocation> allocations;
  const auto fits = [&](const MemoryPlan* plan) {
    return std::ranges::max(plan->list.workspace_bytes) <= rest.scratchpad_bytes() &&
           !allocations.emplace_back(allocate(plan->list, rest)).overfull;
  };
  if (pins.empty() || !std::ranges::all_of(plans, fits)) {
    auto old = before.begin();
    for (const Pin& pin : pins) {
      for (const auto& [plan, id] : pin.buffers) plan->list[id] = *old++;
    }
    return {};
  }
  for (size_t at = 0; at < plans.size(); ++at) {
    const Allocation earlier = std::exchange(plans[at]->allocation, std::move(allocations[at]));
    for (size_t buffer = 0; buffer < earlier.addresses.size(); ++buffer) {
      if (plans[at]->list.buffers[buffer].role == Buffer::Role::Pinned)
        plans[at]->allocation.addresses[buffer] = earlier.addresses[buffer];
    }
  }
  for (size_t at = 0; at < pins.size(); ++at) {
    for (const auto& [plan, id] : pins[at].buffers)
      plan->allocation.addresses[index_of(id)] = size_kib * kKib + offsets[at];
  }
  room = std::move(rest);
  return pins;
}

// Only a Task DMA can take a variable from shared memory as it would from DRAM.
std::set<BufferId> buffers_bound_to_dram(const CommandList& list) {
  std::set<BufferId> bound;
  for (const Task& task : list.tasks) {
    for (const Relocation& each : task.relocations) {
      if (task.queue.kind != CommandKind::TaskDma) bound.insert(each.buffer);
    }
  }
  return bound;
}

// Smallest first.
std::vector<Pin> variables_of_loops(const Outline& outline) {
  std::map<std::pair<int32_t, std::string>, Pin> variables;
  std::set<std::string> staying = outline.flags;
  std::set<std::string> in_loops;
  for (MemoryPlan* plan : outline.all) {
    const auto has_plan = [plan](const Plans& plans) { return std::ranges::count(plans, plan) > 0; };
    const bool is_in_loop = std::ranges::any_of(outline.loops, has_plan);
    const std::set<BufferId> bound = buffers_bound_to_dram(plan->list);
    for (const auto& [id, format, state] : plan->list.states) {
      if (state->outlasts_call || bound.contains(id) || has_plan(outline.untimed)) staying.insert(state->name);
      if (is_in_loop) in_loops.insert(state->name);
      const Buffer& buffer = plan->list[id];
      variables.try_emplace({buffer.chiplet, state->name}, Pin{buffer.chiplet, buffer.size_bytes})
          .first->second.buffers.emplace_back(plan, id);
    }
  }
  std::vector<Pin> pins;
  for (auto& [key, pin] : variables) {
    if (in_loops.contains(key.second) && !staying.contains(key.second)) pins.push_back(std::move(pin));
  }
  std::ranges::stable_sort(pins, {}, &Pin::size_bytes);
  return pins;
}

void aim_at_pinned_variables(CommandList& list) {
  const auto is_pinned = [&](BufferId id) { return list[id].role == Buffer::Role::Pinned; };
  std::erase_if(list.states, [&](const CommandList::State& state) { return is_pinned(state.buffer); });
  for (Task& task : list.tasks) {
    for (const Relocation& each : task.relocations) {
      if (!is_pinned(each.buffer)) continue;
      Segment& segment = std::get<Transfer>(task.command.work).segments.edit()[each.index];
      (each.field == Relocation::Field::Source ? segment.source : segment.destination).space = Space::Shared;
    }
  }
}

void pin_variables(const Outline& outline, Target& room) {
  const std::vector<Pin> variables = variables_of_loops(outline);
  for (const double share : kVariablesShares) {
    if (!try_to_pin(variables, Space::Shared, share * real(room.shared_bytes()), outline.all, room).empty()) break;
  }
  for (MemoryPlan* plan : outline.all) aim_at_pinned_variables(plan->list);
}

void pin_weights(const Plans& loop, Target room) {
  std::vector<Pin> copies;
  int64_t workspace_bytes = 0;
  for (MemoryPlan* plan : loop) {
    workspace_bytes = std::max(workspace_bytes, std::ranges::max(plan->list.workspace_bytes));
    const std::vector<std::vector<int64_t>> contents = contents_of_copies(plan->list);
    for (size_t at = 0; at < contents.size(); ++at) {
      const Buffer& buffer = plan->list.buffers[at];
      if (!contents[at].empty())
        copies.push_back({buffer.chiplet, buffer.size_bytes, {{plan, static_cast<BufferId>(at)}}});
    }
  }
  std::map<MemoryPlan*, std::vector<bool>> pinned;
  for (const double share : kWeightsShares) {
    const double limit_bytes = share * real(room.scratchpad_bytes() - workspace_bytes - kKib);
    for (const Pin& pin : try_to_pin(copies, Space::Scratchpad, limit_bytes, loop, room)) {
      const auto& [plan, id] = pin.buffers.front();
      pinned.try_emplace(plan, plan->list.buffers.size()).first->second[index_of(id)] = true;
    }
    if (!pinned.empty()) break;
  }
  for (const auto& [plan, is_pinned] : pinned) plan->list.ahead = take_fetches(plan->list, is_pinned);
}

}  // namespace

void pin_for_loops(std::span<const Flow> flows, std::span<MemoryPlan> plans, const Target& target) {
  std::vector<Outline> outlines;
  for (std::span<MemoryPlan> rest = plans; const Flow& flow : flows) {
    rest = rest.subspan(outlines.emplace_back(outline_of(flow, rest)).all.size());
  }
  std::erase_if(outlines, [](const Outline& outline) { return outline.loops.empty(); });
  if (outlines.empty()) return;
  // Like graphs will no longer have like commands.
  for (MemoryPlan& plan : plans) {
    if (const auto original = std::exchange(plan.repeats, std::nullopt)) plan.list.tasks = plans[*original].list.tasks;
  }
  for (const Outline& outline : outlines) {
    Target room = target;
    pin_variables(outline, room);
    for (const Plans& loop : outline.loops) pin_weights(loop, room);
  }
}

}  // namespace tilecast
