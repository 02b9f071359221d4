// A valid executable that passes 16 floats from the host through an engine and back.
#pragma once

#include "executable/executable.h"

namespace tilecast {

inline Transfer plain_copy(Space from, int64_t source, Space to, int64_t destination, int64_t bytes) {
  Segment segment{{from, 0, source}, {to, 0, destination}, bytes};
  if (to == Space::Scratchpad) segment.engines = {0};
  return {{segment}};
}

inline Executable round_trip_executable() {
  using enum Opcode;
  using enum Space;
  using Kind = CommandKind;
  Executable executable{load_target("atom")};
  executable.programs = {{{Opcode::Shape, 1},
                          {Extent, 0, 0, 0, 16},
                          {Tile, 0},
                          {Stride, 0, 0, 0, 4},
                          {Tile, 1, 0, 0, 1024},
                          {Stride, 1, 0, 0, 4},
                          {Load, 1, 0},
                          {Opcode::Wait, 1},
                          {Map, 1, 1},
                          {Opcode::Wait, 4},
                          {Store, 0, 1},
                          {Halt}}};
  executable.chiplets = {{128, 192, 256, 4096, 128, Bytes::own(std::vector<uint8_t>(64, 7))}};
  Block block{{{Kind::ExternalHdma}, {Kind::TaskDma}, {Kind::NeuralDma}, {Kind::Engines}, {Kind::TaskDma, 0, 1}}};
  block.commands = {
      {0, {}, plain_copy(Host, 0, Slot, 0, 64)},          {1, {{0, 1}}, plain_copy(Slot, 0, Shared, 0, 64)},
      {2, {}, plain_copy(Dram, 0, Scratchpad, 0, 96)},    {3, {{1, 1}, {2, 1}}, EngineWork{0, 0, {{0}}}},
      {4, {{3, 1}}, plain_copy(Shared, 0, Slot, 64, 64)}, {0, {{4, 1}}, plain_copy(Slot, 64, Host, 64, 64)}};
  executable.entries = {
      {"main", {{"x", Format::F32, {16}, 0}}, {{"y", Format::F32, {16}, 64}}, {{"copy", "vector"}}, {}, {block}, 128}};
  return executable;
}

}  // namespace tilecast
