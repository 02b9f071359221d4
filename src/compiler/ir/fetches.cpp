#include "compiler/ir/fetches.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace tilecast {
namespace {

using Field = Relocation::Field;

std::vector<BufferId> ends_of(const Task& fetch, Field side) {
  std::vector<BufferId> ends(std::get<Transfer>(fetch.command.work).segments.size());
  for (const Relocation& relocation : fetch.relocations) {
    if (relocation.field == side) ends[relocation.index] = relocation.buffer;
  }
  return ends;
}

bool is_plain_fetch(const Task& task) {
  return task.queue.kind == CommandKind::NeuralDma && std::ranges::all_of(task.relocations, [](const Relocation& each) {
           return each.field == Field::Source || each.field == Field::Destination;
         });
}

// The fetch with only its segments whose destinations are, or are not, chosen.
Task part_of(const Task& fetch, const std::vector<bool>& is_chosen, bool chosen) {
  const std::vector<Segment>& all = std::get<Transfer>(fetch.command.work).segments.items();
  const std::vector<BufferId> sources = ends_of(fetch, Field::Source);
  const std::vector<BufferId> copies = ends_of(fetch, Field::Destination);
  Task part = fetch;
  part.relocations.clear();
  std::vector<Segment>& segments = part.command.work.emplace<Transfer>().segments.edit();
  for (size_t at = 0; at < all.size(); ++at) {
    if (is_chosen[index_of(copies[at])] != chosen) continue;
    part.relocations.push_back({Field::Source, segments.size(), sources[at]});
    part.relocations.push_back({Field::Destination, segments.size(), copies[at]});
    segments.push_back(all[at]);
  }
  std::erase_if(part.uses, [&](const Use& use) { return is_chosen[index_of(use.buffer)] != chosen; });
  return part;
}

}  // namespace

std::vector<std::vector<int64_t>> contents_of_copies(const CommandList& list) {
  std::vector<std::vector<int64_t>> keys(list.buffers.size());
  std::vector<bool> varies(list.buffers.size());
  for (const Task& task : list.tasks) {
    if (!is_plain_fetch(task)) {
      for (const Use& use : task.uses) varies[index_of(use.buffer)] = varies[index_of(use.buffer)] || use.writes;
      continue;
    }
    const std::vector<Segment>& segments = std::get<Transfer>(task.command.work).segments.items();
    const std::vector<BufferId> sources = ends_of(task, Field::Source);
    const std::vector<BufferId> copies = ends_of(task, Field::Destination);
    for (size_t at = 0; at < segments.size(); ++at) {
      const Segment& segment = segments[at];
      const Buffer::Role role = list[sources[at]].role;
      if (role != Buffer::Role::Weights && role != Buffer::Role::Program) varies[index_of(copies[at])] = true;
      std::vector<int64_t>& key = keys[index_of(copies[at])];
      key.insert(key.end(), {static_cast<int64_t>(sources[at]), segment.source.offset, segment.destination.chiplet,
                             segment.destination.offset, segment.run_bytes, list[copies[at]].size_bytes,
                             std::ssize(segment.loops), std::ssize(segment.engines)});
      for (const Segment::Loop& loop : segment.loops) {
        key.insert(key.end(), {loop.count, loop.source_stride, loop.destination_stride});
      }
      key.insert(key.end(), segment.engines.begin(), segment.engines.end());
    }
  }
  for (size_t at = 0; at < keys.size(); ++at) {
    if (varies[at]) keys[at].clear();
  }
  return keys;
}

std::vector<Task> take_fetches(CommandList& list, const std::vector<bool>& is_chosen) {
  std::vector<Task> taken;
  std::vector<bool> is_emptied(list.tasks.size());
  for (size_t at = 0; at < list.tasks.size(); ++at) {
    Task& task = list.tasks[at];
    if (std::ranges::none_of(task.uses, [&](const Use& use) { return use.writes && is_chosen[index_of(use.buffer)]; }))
      continue;
    taken.push_back(part_of(task, is_chosen, true));
    task = part_of(task, is_chosen, false);
    is_emptied[at] = task.relocations.empty();
  }
  remove_tasks(list, is_emptied);
  return taken;
}

}  // namespace tilecast
