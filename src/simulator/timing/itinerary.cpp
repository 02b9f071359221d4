#include "simulator/timing/itinerary.h"

#include <algorithm>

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
    if (in_flight > free_bytes / layout.slot_bytes) {
      fail(ErrorKind::Capacity,
           "{} calls in flight need {} of DRAM each for their inputs and outputs, and {} is free; use in_flight={} or "
           "less",
           in_flight, bytes_text(layout.slot_bytes), bytes_text(free_bytes), free_bytes / layout.slot_bytes);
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
  for (int32_t call = 0; call < std::ssize(calls); ++call) {
    const int32_t first_command = next_command();
    for (const ControlRecord::Visit& visit : calls[call]->record.visits) {
      const Block& block = executable.entries[calls[call]->entry].blocks[visit.block];
      if (block.commands.empty() || !block.is_timed) continue;
      itinerary.visits.push_back({&prepare_block(block, itinerary), &visit});
      timeline.visits.push_back({call, &block, next_command()});
      for (const Command& command : block.commands) {
        timeline.commands.push_back({.command = &command, .queue = block.queues[command.queue], .call = call});
      }
    }
    timeline.calls.push_back({calls[call]->entry, first_command, next_command()});
    itinerary.first_visits.push_back(static_cast<int32_t>(itinerary.visits.size()));
  }
  return itinerary;
}

}  // namespace tilecast::timing
