// A sound executable in which every stored field has a value of its own. It computes nothing of use.
//
// every-field-format-1.tcast holds it as the first release saved it. Never change either: add another pair.
#pragma once

#include "executable/executable.h"

namespace tilecast {

inline Block block_of_every_work() {
  using enum CommandKind;
  const HostTensor from{16, Format::F32, {{2, 3}, {1, -2}, 5}};
  const HostTensor to{128, Format::Bf16, {{2, 3}, {3, 1}, 1}};
  const Segment gather{
      {Space::Dram, 0, 256}, {Space::Shared, 0, 64}, 12, {{3, 20, 40}, {2, 100, 14}}, {}, {{8, 48, true}}, 32};
  const Segment scatter{{Space::Shared, 0, 8}, {Space::Slot, 0, 24}, 4, {{2, 4, 0}}, {}, {{40, 16, false}}};
  const Segment broadcast{{Space::Dram, 0, 0}, {Space::Scratchpad, 0, 512}, 40, {}, {2, 5}};
  const Segment upload{{Space::Host, 0, 130}, {Space::Slot, 0, 2}, 12};
  const Segment send{{Space::Dram, 0, 700}, {Space::Dram, 1, 900}, 6};
  return {
      .queues = {{Host},
                 {TaskDma, 0, 1},
                 {NeuralDma},
                 {Engines},
                 {ExternalHdma, 0, 3},
                 {DeviceHdma},
                 {DeviceSync, 1},
                 {GeneralCompute, 1}},
      .commands =
          {{0, {}, HostOp{"convert", {from}, {to}, {0.5, -3}, 77}},
           {1, {{0, 1}}, Transfer{{gather, scatter}, 4}, 1},
           {2, {}, Transfer{{broadcast}}, 1},
           {3, {{2, 1}, {1, 1}}, EngineWork{1, 512, {{2, {7, -8}}, {5, {9, 10}}}, {{1, 56, -4, 11}}}, 1, 1234, -1, 64},
           {4, {}, Transfer{{upload}}},
           {5, {}, Transfer{{send}}, 1, 0, 1},
           {6, {{5, 1}}, Confirmation{}, 1, 0, 1},
           {7, {}, ControlProgram{1, {13, int64_t{1} << 40}}}},
      .next = 1,
      .branch = Block::Branch{1, 72, 2}};
}

inline Executable every_field_executable() {
  return {
      .target = load_target(TILECAST_FIXTURES "/target-format-1.toml"),
      .devices = 2,
      .precision = Format::Dlf16,
      .timing_only = "a reason",
      .programs = {{{Opcode::Halt}}, {{Opcode::Sub, 1, 2, 3, -4}, {Opcode::Mac, 5, 6, 7, 1 << 16}, {Opcode::Halt}}},
      .chiplets = {{256, 260, 640, 2048, 96, Bytes::own(std::vector<uint8_t>{1, 2, 3, 4})}, {128, 192, 320, 1024, 80}},
      .entries = {{.name = "main",
                   .inputs = {{"x", Format::I32, {2, 3}, 8}},
                   .outputs = {{"y", Format::F16, {4, 5}, 160, Port::Count{1, 200}}},
                   .layers = {{"in", "input"}, {"fc", "matmul", Format::I8, Format::I4Low}},
                   .collectives = {"all_gather(a)", "all_reduce(b)"},
                   .blocks = {block_of_every_work(), {}, {}},
                   .host_bytes = 208,
                   .compulsory_bytes = 4321}},
      .metadata = "some text"};
}

}  // namespace tilecast
