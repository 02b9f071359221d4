#include "compiler/bufferize/reuse_fetches.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "compiler/ir/fetches.h"
#include "compute_library/library.h"

namespace tilecast {
namespace {

// The rest is for the gaps between buffers.
constexpr double kScratchpadShare = 0.95;
// Keeps the time to compile in proportion to the pieces.
constexpr int64_t kLongestStayTicks = 1024;

// A fetch overlaps the piece before its own.
int64_t arrival_tick(const Buffer& buffer) { return std::max<int64_t>(buffer.first_tick - 1, 0); }

// For each chiplet and tick.
std::vector<std::vector<int64_t>> scratchpad_bytes_in_use(const CommandList& list) {
  std::vector<std::vector<int64_t>> used(list.workspace_bytes.size());
  for (const Buffer& buffer : list.buffers) {
    if (buffer.space != Space::Scratchpad) continue;
    std::vector<int64_t>& ticks = used[buffer.chiplet];
    if (std::ssize(ticks) < buffer.last_tick + 2) ticks.resize(buffer.last_tick + 2);
    ticks[arrival_tick(buffer)] += buffer.size_bytes;
    ticks[buffer.last_tick + 1] -= buffer.size_bytes;
  }
  for (std::vector<int64_t>& ticks : used) {
    for (size_t tick = 1; tick < ticks.size(); ++tick) ticks[tick] += ticks[tick - 1];
  }
  return used;
}

}  // namespace

// Copies are admitted in the order in which they are next needed. Where not all fit, the same ones stay every time.
void reuse_fetches(CommandList& list, const Target& target, double eagerness) {
  std::vector<std::vector<int64_t>> contents = contents_of_copies(list);
  std::vector<std::vector<int64_t>> used = scratchpad_bytes_in_use(list);
  std::map<std::vector<int64_t>, BufferId> latest;
  std::map<BufferId, BufferId> replacements;
  std::vector<bool> is_replaced(list.buffers.size());
  for (size_t at = 0; at < list.buffers.size(); ++at) {
    if (contents[at].empty() || list[static_cast<BufferId>(contents[at].front())].role != Buffer::Role::Weights)
      continue;
    const auto id = static_cast<BufferId>(at);
    const auto [entry, is_new] = latest.try_emplace(std::move(contents[at]), id);
    if (is_new) continue;
    Buffer& copy = list[id];
    Buffer& earlier = list[entry->second];
    const int64_t idle = std::max<int64_t>(arrival_tick(copy) - earlier.last_tick - 1, 0);
    const std::span<int64_t> between = std::span(used[copy.chiplet]).subspan(earlier.last_tick + 1, idle);
    const double room =
        eagerness * kScratchpadShare * real(engine_room_bytes(target) - list.workspace_bytes[copy.chiplet]);
    if (eagerness == 0 || idle > kLongestStayTicks ||
        std::ranges::any_of(between, [&](int64_t bytes) { return real(bytes + copy.size_bytes) > room; })) {
      entry->second = id;
      continue;
    }
    for (int64_t& bytes : between) bytes += copy.size_bytes;
    earlier.last_tick = std::max(earlier.last_tick, copy.last_tick);
    copy.size_bytes = 0;
    replacements[id] = entry->second;
    is_replaced[at] = true;
  }
  if (replacements.empty()) return;
  take_fetches(list, is_replaced);
  const auto replace = [&](BufferId& buffer) {
    if (is_replaced[index_of(buffer)]) buffer = replacements.at(buffer);
  };
  for (Task& task : list.tasks) {
    for (Use& use : task.uses) replace(use.buffer);
    for (Relocation& relocation : task.relocations) replace(relocation.buffer);
  }
}

}  // namespace tilecast
