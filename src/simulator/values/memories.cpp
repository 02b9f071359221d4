#include "simulator/values/memories.h"

#include <algorithm>
#include <cstring>

#include "isa/access.h"
#include "isa/memories.h"
#include "support/error.h"

namespace tilecast::values {
namespace {

int64_t largest_host_bytes(const Executable& executable) {
  return std::ranges::max_element(executable.entries, {}, &Entry::host_bytes)->host_bytes;
}

}  // namespace

Memories::Memories(const Executable& executable)
    : executable_(executable), program_offsets_{0}, host_(largest_host_bytes(executable)) {
  for (const Program& program : executable.programs) {
    const std::vector<std::byte> words = encode(program);
    programs_.insert(programs_.end(), words.begin(), words.end());
    program_offsets_.push_back(std::ssize(programs_));
  }
  const Target& target = executable.target;
  for (const DramLayout& dram : executable.chiplets) {
    chiplets_.push_back({Reservation(0), Reservation(dram.slot_bytes), Reservation(target.shared_bytes()),
                         Reservation(target.has_scratchpads() ? target.engines() * target.scratchpad_bytes() : 0),
                         Reservation(target.control_bytes())});
  }
  reset_state();
}

std::span<std::byte> Memories::whole(const Place& place) const {
  const Chiplet& chiplet = chiplets_.at(place.chiplet);
  const int64_t scratchpad_bytes = executable_.target.scratchpad_bytes();
  switch (memory_of(executable_.target, place.space)) {
    case Space::Host:
      return host();
    case Space::Slot:
      return chiplet.slot.bytes();
    case Space::Dram:
      return chiplet.dram.bytes();
    case Space::Shared:
      return chiplet.shared.bytes();
    case Space::Scratchpad:
      return chiplet.scratchpads.bytes().subspan(place.engine * scratchpad_bytes, scratchpad_bytes);
    default:
      return chiplet.control.bytes();
  }
}

std::span<std::byte> Memories::checked(const Place& place, int64_t begin, int64_t end) const {
  const std::span<std::byte> memory = whole(place);
  if (begin < 0 || end < begin || end > std::ssize(memory)) {
    fail(ErrorKind::Run, "bytes [{}, {}) lie outside the {} bytes of {} on chiplet {}", begin, end, memory.size(),
         name_of(place.space), place.chiplet);
  }
  return memory.subspan(begin, end - begin);
}

std::span<const std::byte> Memories::readable(const Place& place, int64_t begin, int64_t end) const {
  const std::span<const std::byte> bytes = checked(place, begin, end);
  const DramLayout& dram = executable_.chiplets[place.chiplet];
  if (place.space != Space::Dram || begin >= dram.state_offset) return bytes;
  std::span<const std::byte> piece;
  if (begin >= dram.weights_offset) {
    piece = dram.weights.data.subspan(begin - dram.weights_offset, dram.state_offset - begin);
  } else if (begin < std::ssize(programs_)) {
    piece = std::span(programs_).subspan(begin);
  } else {
    piece = whole(place).first(dram.weights_offset).subspan(begin);
  }
  return piece.first(std::min(piece.size(), bytes.size()));
}

std::span<std::byte> Memories::writable(const Place& place, int64_t begin, int64_t end) const {
  if (place.space == Space::Dram && begin < executable_.chiplets.at(place.chiplet).state_offset) {
    fail(ErrorKind::Run, "bytes [{}, {}) of dram on chiplet {} hold programs or weights, which are read-only", begin,
         end, place.chiplet);
  }
  return checked(place, begin, end);
}

bool Memories::holds_weights(const Place& place, int64_t address) const {
  const DramLayout& dram = executable_.chiplets[place.chiplet];
  return place.space == Space::Dram && address >= dram.weights_offset && address < dram.state_offset;
}

int64_t Memories::word(int32_t chiplet, int64_t address) const {
  return read_integer(Format::I64, checked({Space::Control, chiplet}, address, address + kControlWordBytes).data());
}

int64_t Memories::word_within(int32_t chiplet, int64_t address, int64_t min, int64_t max, const char* what) const {
  const int64_t value = word(chiplet, address);
  if (value < min || value > max) {
    fail(ErrorKind::Run, "a run-time {} of {} is outside its declared range [{}, {}]", what, value, min, max);
  }
  return value;
}

std::span<const std::byte> Memories::encoded_program(int32_t program) const {
  return std::span(programs_).first(program_offsets_.at(program + 1)).subspan(program_offsets_[program]);
}

void Memories::poison_sram() {
  for (const Chiplet& chiplet : chiplets_) {
    for (const Reservation* sram : {&chiplet.shared, &chiplet.scratchpads, &chiplet.control}) {
      std::ranges::fill(sram->bytes(), std::byte{0xFF});
    }
  }
}

// A new reservation also gives back the pages that the old state had touched.
void Memories::reset_state() {
  for (size_t chiplet = 0; chiplet < chiplets_.size(); ++chiplet) {
    const DramLayout& layout = executable_.chiplets[chiplet];
    Reservation& dram = chiplets_[chiplet].dram = Reservation(layout.slots_offset);
    std::ranges::copy(layout.weights.data.subspan(layout.state_offset - layout.weights_offset),
                      dram.bytes().begin() + layout.state_offset);
  }
}

}  // namespace tilecast::values
