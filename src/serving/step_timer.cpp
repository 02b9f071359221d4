#include "serving/step_timer.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "profiler/parts.h"
#include "serving/planned_calls.h"

namespace tilecast::serving {
namespace {

constexpr double kSecondsPerNs = 1e-9;
constexpr double kJoulesPerPj = 1e-12;

bool is_like(const Command& a, const Command& b) {
  if (a.queue != b.queue || a.macs != b.macs || a.work.index() != b.work.index()) return false;
  if (const auto* work = std::get_if<EngineWork>(&a.work)) return work->program == std::get<EngineWork>(b.work).program;
  const auto* transfer = std::get_if<Transfer>(&a.work);
  return transfer == nullptr || std::ranges::equal(transfer->segments, std::get<Transfer>(b.work).segments, {},
                                                   &Segment::bytes, &Segment::bytes);
}

bool is_like(const Block& a, const Block& b) {
  return a.queues == b.queues &&
         std::ranges::equal(a.commands, b.commands, [](const Command& x, const Command& y) { return is_like(x, y); });
}

std::vector<int64_t> count_likes(const std::vector<Block>& blocks) {
  std::vector<int64_t> counts(blocks.size(), 1);
  if (std::ranges::any_of(blocks, [](const Block& each) { return each.branch.has_value(); })) return counts;
  for (size_t at = 0; at < blocks.size(); ++at) {
    for (size_t earlier = 0; earlier < at && counts[at] > 0; ++earlier) {
      if (counts[earlier] > 0 && is_like(blocks[earlier], blocks[at])) counts[earlier] += std::exchange(counts[at], 0);
    }
  }
  return counts;
}

int32_t stage_of_block(const Executable& executable, const Block& block) {
  const auto engines = std::ranges::find(block.queues, CommandKind::Engines, &Queue::kind);
  return engines == block.queues.end() ? 0 : stage_of(executable, engines->chiplet);
}

std::vector<TimedStep::BlockCost> costs_of_blocks(const Executable& executable, const Timeline& timeline) {
  const std::vector<Block>& blocks = executable.entries[timeline.calls.front().entry].blocks;
  const double busy_w = executable.target.energy.busy_w * mesh_of(executable).tensor;
  std::vector<TimedStep::BlockCost> costs(blocks.size());
  for (const TimedVisit& visit : timeline.visits) {
    const auto commands = std::span(timeline.commands).subspan(visit.first_command, visit.block->commands.size());
    const double time_s = kSecondsPerNs * (std::ranges::max(commands, {}, &TimedCommand::end_ns).end_ns -
                                           std::ranges::min(commands, {}, &TimedCommand::start_ns).start_ns);
    TimedStep::BlockCost& cost = costs[visit.block - blocks.data()];
    cost.time_s += time_s;
    cost.active_j += busy_w * time_s;
    for (const TimedCommand& timed : commands) cost.active_j += timed.energy_pj * kJoulesPerPj;
  }
  return costs;
}

void take_summary(Summary summary, TimedStep& timed) {
  timed.cost.latency_s = summary.latency_us * kSecondsPerUs;
  if (summary.energy) timed.cost.active_j = summary.energy->total_j() - summary.energy->split_j.at("idle_j");
  for (const double stage_us : summary.stage_us) timed.cost.stages_s.push_back(stage_us * kSecondsPerUs);
  std::map<std::string, double> time_us{{"host", summary.driver_us}};
  for (const LayerSummary& layer : std::exchange(summary.layers, {})) time_us[layer.limit] += layer.time_us;
  timed.limit = std::ranges::max_element(time_us, {}, [](const auto& each) { return each.second; })->first;
  timed.summary = std::move(summary);
}

}  // namespace

PlannedCall StepTimer::plan(const Step& step, const RoutingDraw& routing) const {
  return plan_call(*executable_, model_, step, routing);
}

const TimedStep& StepTimer::time_whole(const Step& step, const RoutingDraw& routing) {
  const std::scoped_lock lock(mutex_);
  return play(plan(step, routing), true);
}

TimedStep StepTimer::time_beside(const TimedStep& whole, const Step& step, const RoutingDraw& routing) {
  const std::scoped_lock lock(mutex_);
  const std::vector<int64_t>& counts = like_counts(step.entry.index);
  if (std::ranges::count(counts, 0) == 0) return play(plan(step, routing), true);
  const TimedStep& firsts = play(plan(step, routing), false);
  TimedStep timed{.cost = whole.cost, .commands = firsts.commands};
  for (size_t block = 0; block < counts.size(); ++block) {
    const auto count = static_cast<double>(counts[block]);
    const double more_s = count * (firsts.blocks[block].time_s - whole.blocks[block].time_s);
    timed.cost.latency_s += more_s;
    timed.cost.active_j += count * (firsts.blocks[block].active_j - whole.blocks[block].active_j);
    timed.cost.stages_s[stage_of_block(*executable_, executable_->entries[step.entry.index].blocks[block])] += more_s;
  }
  return timed;
}

const std::vector<int64_t>& StepTimer::like_counts(int32_t entry) {
  const auto [found, is_new] = like_counts_.try_emplace(entry);
  if (is_new) found->second = count_likes(executable_->entries[entry].blocks);
  return found->second;
}

const TimedStep& StepTimer::play(const PlannedCall& call, bool is_whole) {
  const std::tuple key(call.entry, call.inputs, call.routing.skew, call.routing.seed, is_whole);
  if (const auto found = played_.find(key); found != played_.end()) return found->second;
  DerivedCall derived = derive_call(*executable_, call.entry, call.inputs, call.routing);
  if (!is_whole) {
    const std::vector<int64_t>& counts = like_counts(call.entry);
    std::erase_if(derived.call.record.visits,
                  [&](const ControlRecord::Visit& each) { return counts[each.block] == 0; });
  }
  scripts_.trim();
  const std::array<const RecordedCall*, 1> calls = {&derived.call};
  const profiler::Part part{executable_.get(), simulate_timing(*executable_, calls, 1, scripts_), {0}};
  const Timeline& timeline = part.timeline;
  TimedStep timed{.blocks = costs_of_blocks(*executable_, timeline), .commands = std::ssize(timeline.commands)};
  if (is_whole) take_summary(profiler::summarise({&part, 1}), timed);
  timed.summary.assumptions = std::move(derived.assumptions);
  return played_.try_emplace(key, std::move(timed)).first->second;
}

}  // namespace tilecast::serving
