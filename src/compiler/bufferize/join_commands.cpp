#include "compiler/bufferize/join_commands.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "compute_library/joined_program.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

void add_fetch(const Task& part, Task& joined) {
  std::vector<Segment>& segments = std::get<Transfer>(joined.command.work).segments.edit();
  for (Relocation relocation : part.relocations) {
    relocation.index += segments.size();
    joined.relocations.push_back(relocation);
  }
  for (const Segment& segment : std::get<Transfer>(part.command.work).segments) segments.push_back(segment);
  joined.uses.insert(joined.uses.end(), part.uses.begin(), part.uses.end());
}

// Weights that may find no room until the command before has ended must not hold up the others.
void join_fetches(CommandList& list, const std::vector<size_t>& fetches, const Target& target,
                  std::vector<bool>& is_absorbed) {
  std::optional<size_t> first;
  int64_t bytes = 0;
  for (const size_t fetch : fetches) {
    std::set<BufferId> filled;
    int64_t own_bytes = 0;
    for (const Use& use : list.tasks[fetch].uses) {
      if (use.writes && filled.insert(use.buffer).second) own_bytes += list[use.buffer].size_bytes;
    }
    bytes += own_bytes;
    is_absorbed[fetch] = first && bytes <= most_early_bytes(target);
    if (is_absorbed[fetch]) {
      add_fetch(list.tasks[fetch], list.tasks[*first]);
    } else {
      first = fetch;
      bytes = own_bytes;
    }
  }
}

Task joined_run(const CommandList& list, const std::vector<size_t>& runs, const Target& target) {
  const double startup = startup_ns(target, CommandKind::Engines);
  Task joined = list.tasks[runs.front()];
  std::erase_if(joined.relocations, [](const Relocation& each) { return each.field == Relocation::Field::Parameter; });
  joined.uses.clear();
  joined.command.macs = 0;
  joined.program_ns = startup;
  std::vector<EngineWork::Launch> launches;
  for (const size_t run : runs) {
    const Task& part = list.tasks[run];
    const size_t first = join_launches(launches, std::get<EngineWork>(part.command.work).launches.items());
    for (const Relocation& each : part.relocations) {
      if (each.field == Relocation::Field::Parameter)
        joined.relocations.push_back({each.field, first + each.index, each.buffer});
    }
    joined.uses.insert(joined.uses.end(), part.uses.begin(), part.uses.end());
    joined.command.macs += part.command.macs;
    joined.program_ns += part.program_ns - startup;
  }
  std::get<EngineWork>(joined.command.work).launches = std::move(launches);
  return joined;
}

void note_work(CommandList& list, const std::vector<size_t>& runs, int32_t joined_layer, const Target& target) {
  const size_t join = list.joined_layers.size() - (list.layers.size() - joined_layer);
  for (const size_t run : runs) {
    const Task& part = list.tasks[run];
    list.joined_work.push_back(
        {join, part.command.layer, part.program_ns - startup_ns(target, CommandKind::Engines), part.command.macs});
  }
}

}  // namespace

void CommandJoiner::note(const Piece& piece, int32_t chiplet, const CommandList& list, size_t first_task) {
  if (!piece.joins_next && !open_.contains(chiplet)) return;
  Tasks& tasks = open_[chiplet];
  for (size_t at = first_task; at < list.tasks.size(); ++at) {
    if (list.tasks[at].queue.kind == CommandKind::NeuralDma) tasks.fetches.push_back(at);
    if (list.tasks[at].queue.kind == CommandKind::Engines) tasks.runs.push_back(at);
  }
  if (!piece.joins_next) closed_.push_back(std::move(open_.extract(chiplet).mapped()));
}

// The fetch takes the place of the first, and the run that of the last.
void CommandJoiner::join(CommandList& list, const Target& target) const {
  if (closed_.empty()) return;
  std::vector<bool> is_absorbed(list.tasks.size());
  std::map<std::vector<int32_t>, int32_t> layer_numbers;
  for (const auto& [fetches, runs] : closed_) {
    std::vector<int32_t> layers;
    for (const size_t run : runs) {
      const int32_t layer = list.tasks[run].command.layer;
      if (std::ranges::count(layers, layer) == 0) layers.push_back(layer);
      is_absorbed[run] = run != runs.back();
    }
    int32_t layer = layers.front();
    if (layers.size() > 1) {
      const auto [entry, is_new] = layer_numbers.try_emplace(layers, static_cast<int32_t>(list.layers.size()));
      if (is_new) add_joined_layer(list, layers);
      layer = entry->second;
      note_work(list, runs, layer, target);
    }
    list.tasks[runs.back()] = joined_run(list, runs, target);
    list.tasks[runs.back()].command.layer = layer;
    for (const size_t fetch : fetches) list.tasks[fetch].command.layer = layer;
    join_fetches(list, fetches, target, is_absorbed);
  }
  remove_tasks(list, is_absorbed);
}

}  // namespace tilecast
