#include "simulator/hazards.h"

#include <set>

#include "executable/structure.h"
#include "isa/access.h"
#include "simulator/hazards/block.h"
#include "support/error.h"
#include "support/text.h"

namespace tilecast {
namespace {

using hazards::BlockEffect;
using hazards::ByteSet;
using hazards::Interval;
using hazards::Memory;
using Written = std::map<Memory, ByteSet>;

Interval bytes_of(const Port& port) {
  return {port.address, port.address + element_count(port.shape) * size_bytes(port.format)};
}

// Nothing else survives between calls, so calls cannot race through anything but the state, which one owns at a time.
Written written_at_call(const Executable& executable, const Entry& entry) {
  Written written;
  for (int32_t chiplet = 0; chiplet < std::ssize(executable.chiplets); ++chiplet) {
    const DramLayout& dram = executable.chiplets[chiplet];
    std::vector<Interval> kept = {{0, dram.states.empty() ? dram.work_offset : dram.state_offset}};
    for (const StatePlace& state : dram.states) {
      if (state.outlasts_call) kept.push_back({state.address, state.address + state.size_bytes});
    }
    written[{Space::Dram, chiplet}] = hazards::byte_set(kept);
  }
  std::vector<Interval> inputs;
  for (const Port& port : entry.inputs) inputs.push_back(bytes_of(port));
  written[{Space::Host}] = hazards::byte_set(inputs);
  return written;
}

Written after_block(Written written, const BlockEffect& effect) {
  for (const auto& [memory, added] : effect.written) {
    ByteSet& set = written[memory];
    set.insert(set.end(), added.begin(), added.end());
    set = hazards::byte_set(std::move(set));
  }
  return written;
}

// Keeps what both have, and says whether anything was lost.
bool narrow(Written& written, Written& other) {
  bool changed = false;
  for (auto& [memory, set] : written) {
    ByteSet both = hazards::intersection(set, other[memory]);
    changed |= both != set;
    set = std::move(both);
  }
  return changed;
}

// What is written on every path to the start of each block that can be reached, and to Block::kReturn.
std::map<int32_t, Written> written_on_every_path(const Entry& entry, const std::vector<BlockEffect>& effects,
                                                 Written at_call) {
  std::map<int32_t, Written> at_start = {{0, std::move(at_call)}};
  for (std::set<int32_t> pending = {0}; !pending.empty();) {
    const int32_t index = pending.extract(pending.begin()).value();
    if (index == Block::kReturn) continue;
    const Block& block = entry.blocks[index];
    Written at_end = after_block(at_start[index], effects[index]);
    for (const int32_t next : {block.next, block.branch ? block.branch->block : block.next}) {
      const auto [known, fresh] = at_start.try_emplace(next, at_end);
      if (fresh || narrow(known->second, at_end)) pending.insert(next);
    }
  }
  return at_start;
}

void check_reads(const Entry& entry, int32_t index, const BlockEffect& effect, Written& written) {
  const Block& block = entry.blocks[index];
  for (const auto& [memory, reads] : effect.inputs) {
    const ByteSet& set = written[memory];
    for (const hazards::UnwrittenRead& read : reads) {
      if (const auto gap = hazards::first_gap(set, read.bytes)) {
        fail(ErrorKind::Hazard, "block {}: {} reads {} before they are written", index,
             command_text(entry, block, read.step), hazards::place_text(memory, *gap));
      }
    }
  }
  if (!block.branch) return;
  const Memory control{Space::Control, block.branch->chiplet};
  const Interval word{block.branch->word, block.branch->word + kControlWordBytes};
  if (hazards::first_gap(after_block(written, effect)[control], word)) {
    fail(ErrorKind::Hazard, "block {}: its branch reads {} before they are written", index,
         hazards::place_text(control, word));
  }
}

void check_outputs(const Entry& entry, const ByteSet& host) {
  for (const Port& port : entry.outputs) {
    auto gap = hazards::first_gap(host, bytes_of(port));
    if (!gap && port.count)
      gap = hazards::first_gap(host, bytes_of({.format = Format::I64, .address = port.count->address}));
    if (gap) {
      fail(ErrorKind::Hazard, "output '{}' can be returned with {} not written", printable(port.name),
           hazards::place_text({Space::Host}, *gap));
    }
  }
}

void verify_entry(const Executable& executable, const Entry& entry, hazards::ProgramTrace& trace) {
  std::vector<BlockEffect> effects;
  for (const Block& block : entry.blocks) {
    try {
      effects.push_back(hazards::check_block(executable, entry, block, trace));
    } catch (const Error& error) {
      fail(ErrorKind::Hazard, "block {}: {}", effects.size(), error.what());
    }
  }
  auto at_start = written_on_every_path(entry, effects, written_at_call(executable, entry));
  if (!at_start.contains(Block::kReturn)) fail(ErrorKind::Hazard, "deadlock: no path through its blocks returns");
  for (auto& [index, written] : at_start) {
    if (index != Block::kReturn) check_reads(entry, index, effects[index], written);
  }
  check_outputs(entry, at_start[Block::kReturn][{Space::Host}]);
}

}  // namespace

void verify(const Executable& executable) {
  check_structure(executable);
  hazards::ProgramTrace trace;
  for (const Entry& entry : executable.entries) {
    try {
      verify_entry(executable, entry, trace);
    } catch (const Error& error) {
      fail(ErrorKind::Hazard, "hazard in entry '{}': {}", printable(entry.name), error.what());
    }
  }
}

}  // namespace tilecast
