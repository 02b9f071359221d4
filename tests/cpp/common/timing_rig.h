// Hand-made executables on a target of round numbers, so that tests can work out times by hand.
#pragma once

#include <algorithm>
#include <vector>

#include "simulator/timing.h"

namespace tilecast::rig {

inline Target round_target(int64_t chiplets) {
  Target target = load_target("atom");
  target.chiplets = chiplets;
  target.clock_ghz = 1;
  target.engine.scratchpad_gb_per_s = 1000;
  target.engine.port_gb_per_s = 100;
  target.engine.port_latency_ns = 20;
  target.engine.startup_ns = 300;
  target.engine.mac_depth = target.engine.mac_columns = 10;
  target.engine.mac_sustained = 0.5;
  target.engine.vector_lanes = target.engine.vector_alignment = 10;
  target.engine.pipeline_cycles = 0;
  target.shared_memory.gb_per_s = 400;
  target.shared_memory.burst_bytes = target.dram.burst_bytes = 10;
  target.dram.gb_per_s = 200;
  target.dram.sustained = 0.5;
  target.dma.startup_ns = 500;
  target.sync = {.local_ns = 10, .chiplet_ns = 50, .device_ns = 400};
  target.command_processor.startup_ns = 100;
  target.command_processor.read_ns = 4;
  target.die_link = {.gb_per_s = 40, .latency_ns = 10};
  target.host_link = {.gb_per_s = 10, .sustained = 1, .latency_ns = 200, .devices = 1};
  target.device_link.gb_per_s = 20;
  target.device_link.sustained = 1;
  target.device_link.latency_ns = 700;
  target.host = {.call_us = 0, .startup_ns = 100, .gb_per_s = 10, .ops_per_ns = 1};
  return target;
}

inline Address host(int64_t offset = 0) { return {Space::Host, 0, offset}; }
inline Address slot(int32_t chiplet = 0, int64_t offset = 0) { return {Space::Slot, chiplet, offset}; }
inline Address dram(int32_t chiplet = 0, int64_t offset = 0) { return {Space::Dram, chiplet, offset}; }
inline Address shared(int32_t chiplet = 0, int64_t offset = 0) { return {Space::Shared, chiplet, offset}; }

inline Transfer copy(Address from, Address to, int64_t bytes, int32_t weight = 1) {
  return {{Segment{from, to, bytes}}, weight};
}

inline HostOp convert(Format from, int64_t from_address, Format to, int64_t to_address, int64_t elements) {
  return {std::string(HostOp::kConvert),
          {{from_address, from, View::dense({elements})}},
          {{to_address, to, View::dense({elements})}}};
}

constexpr uint8_t field(auto value) { return static_cast<uint8_t>(value); }

inline constexpr Instruction kLoad{Opcode::Load, 0, 1, 2};
inline constexpr Instruction kStore{Opcode::Store, 1, 0};
inline constexpr Instruction kMap{Opcode::Map, 0, 0};
inline constexpr Instruction kMac{Opcode::Mac, 3, 0, 0};
inline constexpr Instruction kWaitForPort{Opcode::Wait, 1};

// Ten instructions that describe a row of 16-bit numbers, as long as parameter 0; then `body`, and Halt.
// For 1000 numbers a load or store moves 2000 bytes, a Map takes 100 ns, and a Mac (a dot product) 200 ns.
inline Program row_program(const std::vector<Instruction>& body) {
  Program program = {{Opcode::Parameter, 1},
                     {Opcode::Shape, 1},
                     {Opcode::Extent, 0, 0, 1},
                     {Opcode::Tile, 0, field(Format::F16), 0, 4096},
                     {Opcode::Stride, 0, 0, 0, 2},
                     {Opcode::Parameter, 2, 0, 0, 1},
                     {Opcode::Tile, 1, field(Format::F16), 2},
                     {Opcode::Stride, 1, 0, 0, 2},
                     {Opcode::Splat, 2, field(Format::F16)},
                     {Opcode::Tile, 3, field(Format::F32), 0, 2048}};
  program.insert(program.end(), body.begin(), body.end());
  program.push_back({Opcode::Halt});
  return program;
}

// Builds one entry, a block at a time. Each command gets a layer of its own, named after its number.
class Rig {
 public:
  explicit Rig(int64_t chiplets = 1, int32_t devices = 1) {
    executable.target = round_target(chiplets);
    executable.devices = devices;
    executable.precision = Format::F16;
    executable.chiplets.resize(chiplets * devices);
    executable.entries.push_back({.name = "main", .blocks = {Block{}}});
  }

  Entry& entry() { return executable.entries[0]; }
  Block& block() { return entry().blocks.back(); }
  Command& last() { return block().commands.back(); }

  // Returns the wait for the new command.
  Wait add(Queue queue, Work work, std::vector<Wait> waits = {}) {
    std::vector<Queue>& queues = block().queues;
    const auto id = static_cast<int32_t>(std::ranges::find(queues, queue) - queues.begin());
    if (id == std::ssize(queues)) queues.push_back(queue);
    const auto layer = static_cast<int32_t>(entry().layers.size());
    entry().layers.push_back({"layer" + std::to_string(layer), "test"});
    block().commands.push_back({id, std::move(waits), std::move(work), layer});
    return {id, static_cast<int32_t>(std::ranges::count(block().commands, id, &Command::queue))};
  }

  int32_t program(Program program) {
    executable.programs.push_back(std::move(program));
    return static_cast<int32_t>(executable.programs.size() - 1);
  }

  // One engine for each length, with its row at the start of shared memory.
  EngineWork rows(const std::vector<Instruction>& body, const std::vector<int64_t>& lengths = {1000}) {
    EngineWork work{.program = program(row_program(body))};
    for (const int64_t length : lengths)
      work.launches.edit().push_back({static_cast<int32_t>(work.launches.size()), {length, 0}});
    return work;
  }

  Timeline time(int calls = 1, int in_flight = 1, const KnownInputs& inputs = {}) const {
    const DerivedCall derived = derive_call(executable, 0, inputs);
    return simulate_timing(executable, std::vector<const RecordedCall*>(calls, &derived.call), in_flight);
  }

  Executable executable;
};

// A whole call of 5622 ns. Its commands, each after its signal, take: convert 700; 200, in 900; 10, fetch 520;
// 10, engines 1352; 10, write back 510; 10, out 800; 200, convert 400.
inline Rig pipeline(int64_t chiplets = 1) {
  Rig rig(chiplets);
  Wait last = rig.add({CommandKind::Host}, convert(Format::F32, 0, Format::F16, 4000, 1000));
  last = rig.add({CommandKind::ExternalHdma}, copy(host(4000), slot(), 2000), {last});
  last = rig.add({CommandKind::TaskDma}, copy(slot(), shared(), 2000), {last});
  last = rig.add({CommandKind::Engines}, rig.rows({kLoad, kWaitForPort, kMac, kMac, kMac, kMac, kMac}), {last});
  rig.last().macs = 5000;
  last = rig.add({CommandKind::TaskDma}, copy(shared(), slot(), 1000), {last});
  last = rig.add({CommandKind::ExternalHdma, 0, 1}, copy(slot(), host(6000), 1000), {last});
  rig.add({CommandKind::Host, 0, 1}, convert(Format::F16, 6000, Format::F32, 7000, 500), {last});
  return rig;
}

}  // namespace tilecast::rig
