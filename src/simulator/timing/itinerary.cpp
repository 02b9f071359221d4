#include "simulator/timing/itinerary.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "executable/move_blocks.h"
#include "support/error.h"
#include "support/text.h"

namespace tilecast::timing {
namespace {

// Keeps a timeline within a few gigabytes.
constexpr int64_t kMaxTimedCommands = 20'000'000;

bool belongs_to_call(const Address& address) { return address.space == Space::Host || address.space == Space::Slot; }

bool is_exclusive(const Command& command) {
  if (command.predicate) return true;
  if (const auto* transfer = std::get_if<Transfer>(&command.work)) {
    return std::ranges::any_of(transfer->segments, [](const Segment& segment) {
      return !belongs_to_call(segment.source) || !belongs_to_call(segment.destination) || segment.offsets ||
             segment.count_word;
    });
  }
  return std::holds_alternative<EngineWork>(command.work) || std::holds_alternative<ControlProgram>(command.work);
}

void check_in_flight(const Executable& executable, int64_t in_flight) {
  if (in_flight < 1) fail(ErrorKind::Input, "in_flight is {}; it must be at least 1", in_flight);
  for (const DramLayout& layout : executable.chiplets) {
    if (layout.slot_bytes == 0) continue;
    const int64_t free_bytes = std::max<int64_t>(executable.target.usable_dram_bytes() - layout.slots_offset, 0);
    const int64_t most = free_bytes / layout.slot_bytes * executable.replicas;
    if (in_flight > most) {
      fail(ErrorKind::Capacity,
           "{} calls in flight need {} of DRAM each for their inputs and outputs, and {} is free; use in_flight={} or "
           "less",
           in_flight, bytes_text(layout.slot_bytes), bytes_text(free_bytes), most);
    }
  }
}

size_t count_commands(const Executable& executable, std::span<const RecordedCall* const> calls) {
  int64_t commands = 0;
  for (const RecordedCall* call : calls) {
    const Entry& entry = entry_at(executable, call->entry);
    for (const ControlRecord::Visit& visit : call->record.visits) {
      if (visit.block < 0 || visit.block >= std::ssize(entry.blocks)) {
        fail(ErrorKind::Input, "a recorded call visits block {}, which entry '{}' lacks; record it on this executable",
             visit.block, printable(entry.name));
      }
      commands += std::ssize(entry.blocks[visit.block].commands);
    }
    if (commands > kMaxTimedCommands) {
      fail(ErrorKind::Input, "these {} calls run more than {} commands, the most that a profile holds; use fewer calls",
           calls.size(), kMaxTimedCommands);
    }
  }
  return commands;
}

const PreparedBlock& prepare_block(const Block& block, Itinerary& itinerary) {
  if (const auto found = itinerary.blocks.find(&block); found != itinerary.blocks.end()) return found->second;
  PreparedBlock prepared{Dependencies(block)};
  for (const Queue& queue : block.queues) {
    prepared.stations.push_back(itinerary.stations.try_emplace(queue, itinerary.stations.size()).first->second);
  }
  for (const Command& command : block.commands) prepared.exclusive.push_back(is_exclusive(command));
  return itinerary.blocks.emplace(&block, std::move(prepared)).first->second;
}

// Gives each replica the executable's blocks on its own devices.
class ReplicaBlocks {
 public:
  ReplicaBlocks(const Executable& executable, Timeline& timeline) : timeline_(timeline) {
    for (int32_t replica = 0; replica < executable.replicas; ++replica)
      movers_.emplace_back(replica * static_cast<int32_t>(executable.chiplets.size()));
  }

  const Block& of(int32_t replica, const Block& block) {
    if (replica == 0) return block;
    const Block*& moved = moved_[{replica, &block}];
    if (moved == nullptr)
      moved = timeline_.replica_blocks.emplace_back(std::make_shared<const Block>(movers_[replica](block))).get();
    return *moved;
  }

 private:
  Timeline& timeline_;
  std::vector<BlockMover> movers_;
  std::map<std::pair<int32_t, const Block*>, const Block*> moved_;
};

}  // namespace

const Entry& entry_at(const Executable& executable, int32_t entry) {
  if (entry < 0 || entry >= std::ssize(executable.entries)) {
    fail(ErrorKind::Input, "there is no entry {}: the executable has {}", entry, executable.entries.size());
  }
  return executable.entries[entry];
}

Itinerary lay_out_calls(const Executable& executable, std::span<const RecordedCall* const> calls, int64_t in_flight,
                        Timeline& timeline) {
  if (calls.empty()) fail(ErrorKind::Input, "there are no calls to time; make at least one");
  check_in_flight(executable, in_flight);
  timeline.in_flight = static_cast<int32_t>(std::min<int64_t>(in_flight, std::ssize(calls)));
  timeline.commands.reserve(count_commands(executable, calls));
  const auto next_command = [&] { return static_cast<int32_t>(timeline.commands.size()); };

  Itinerary itinerary;
  itinerary.first_visits.push_back(0);
  const int32_t replicas = executable.replicas;
  ReplicaBlocks blocks(executable, timeline);
  for (int32_t call = 0; call < std::ssize(calls); ++call) {
    const Dispatch& dispatch = calls[call]->dispatch;
    const int32_t replica = dispatch.replica.value_or(call % std::min(replicas, timeline.in_flight));
    ensure(replica >= 0 && replica < replicas, "there is no replica {}", replica);
    const int64_t share = std::max<int64_t>(in_flight / replicas + (replica < in_flight % replicas ? 1 : 0), 1);
    itinerary.most_in_flight.push_back(std::clamp<int64_t>(dispatch.most_in_flight.value_or(share), 1, share));
    const int32_t first_command = next_command();
    for (const ControlRecord::Visit& visit : calls[call]->record.visits) {
      const Block& block = blocks.of(replica, executable.entries[calls[call]->entry].blocks[visit.block]);
      if (block.commands.empty() || !block.is_timed) continue;
      itinerary.visits.push_back({&prepare_block(block, itinerary), &visit});
      timeline.visits.push_back({call, &block, next_command()});
      for (const Command& command : block.commands) {
        timeline.commands.push_back({.command = &command, .queue = block.queues[command.queue], .call = call});
      }
    }
    timeline.calls.push_back({.entry = calls[call]->entry,
                              .first_command = first_command,
                              .end_command = next_command(),
                              .replica = replica,
                              .stage_ns = std::vector<double>(executable.stages)});
    itinerary.first_visits.push_back(static_cast<int32_t>(itinerary.visits.size()));
  }
  return itinerary;
}

}  // namespace tilecast::timing
