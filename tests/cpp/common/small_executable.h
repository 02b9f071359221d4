// Executables of a few commands, written out one by one, for tests that run them. Their data is 64-bit integers.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "executable/executable.h"

namespace tilecast {

struct SmallExecutable {
  static constexpr int64_t kWord = 8;
  static constexpr int64_t kWeights = 4096;
  static constexpr int64_t kState = 8192;
  static constexpr int64_t kWork = 12288;
  static constexpr int64_t kRoomBytes = 1 << 20;      // of the work space, the slot and host memory
  static constexpr int64_t kOutput = kRoomBytes / 2;  // in host memory

  // Weight i of chiplet c is 1000 * (c + 1) + i.
  explicit SmallExecutable(const std::string& target = "atom", int32_t devices = 1) {
    executable.target =
        load_target(target, {{"engine.scratchpad_kib", int64_t{256}}, {"shared_memory.size_kib", int64_t{1024}}});
    executable.devices = devices;
    for (int64_t chiplet = 0; chiplet < devices * executable.target.chiplets; ++chiplet) {
      std::vector<int64_t> weights((kState - kWeights) / kWord);
      for (int64_t i = 0; i < std::ssize(weights); ++i) weights[i] = 1000 * (chiplet + 1) + i;
      executable.chiplets.push_back({kWeights, kState, kWork, kWork + kRoomBytes, kRoomBytes, Bytes::own(weights)});
    }
    executable.entries.push_back({.name = "main", .layers = {{"lookup", "vector"}}, .blocks = {{}}});
    entry().host_bytes = kRoomBytes;
  }

  Entry& entry() { return executable.entries[0]; }
  Block& block() { return entry().blocks.back(); }

  // Adds a command to the last block, waiting for all that are there already.
  Command& add(CommandKind kind, Work work, int32_t chiplet = 0) {
    std::vector<Queue>& queues = block().queues;
    const Queue queue{kind, chiplet};
    const auto index = static_cast<int32_t>(std::ranges::find(queues, queue) - queues.begin());
    if (index == std::ssize(queues)) queues.push_back(queue);
    Command command{.queue = index, .work = std::move(work)};
    for (int32_t other = 0; other < std::ssize(queues); ++other) {
      const auto count = static_cast<int32_t>(std::ranges::count(block().commands, other, &Command::queue));
      if (other != index && count > 0) command.waits.push_back({other, count});
    }
    return block().commands.emplace_back(std::move(command));
  }

  Command& move(CommandKind kind, const Segment& segment, int32_t chiplet = 0) {
    return add(kind, Transfer{{segment}}, chiplet);
  }
  Command& from_host(int64_t host, Address to, int64_t words) {
    return move(CommandKind::ExternalHdma, {{Space::Host, 0, host}, to, words * kWord}, to.chiplet);
  }
  Command& to_host(Address from, int64_t host, int64_t words) {
    return move(CommandKind::ExternalHdma, {from, {Space::Host, 0, host}, words * kWord}, from.chiplet);
  }

  int32_t add_program(Program program) {
    program.push_back({Opcode::Halt});
    executable.programs.push_back(std::move(program));
    return static_cast<int32_t>(executable.programs.size() - 1);
  }

  // Copies integers from the start of the slot to the first control words, trapping unless they are below `limit`.
  Command& read_control_words(int32_t words, int32_t limit = INT32_MAX) {
    Program program{{Opcode::Add, 3, 0, 0, limit}};
    for (int32_t at = 0; at < words * kWord; at += kWord) {
      program.insert(program.end(), {{Opcode::Add, 1, 0, 0, at},
                                     {Opcode::Read, 2, 1, uint8_t(Format::I64), int32_t(Space::Slot)},
                                     {Opcode::Check, 2, 0, 3},
                                     {Opcode::Write, 2, 0, 0, at}});
    }
    return add(CommandKind::GeneralCompute, ControlProgram{add_program(program)});
  }

  Executable executable;
};

// Keeps its input, which must be below 100000, as state, and returns the one before.
inline SmallExecutable delay() {
  SmallExecutable small;
  small.entry().inputs = {{"x", Format::I64, {1}, 0}};
  small.entry().outputs = {{"y", Format::I64, {1}, SmallExecutable::kOutput}};
  const Address state{Space::Dram, 0, SmallExecutable::kState};
  small.from_host(0, {Space::Slot}, 1);
  small.read_control_words(1, 100'000);
  small.to_host(state, SmallExecutable::kOutput, 1);
  small.from_host(0, state, 1);
  return small;
}

}  // namespace tilecast
