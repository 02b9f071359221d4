// Every memory of a simulated system. Reaching outside one traps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "executable/executable.h"
#include "support/reservation.h"

namespace tilecast::values {

// One memory. `engine` matters only for a scratchpad.
struct Place {
  Space space = Space::Dram;
  int32_t chiplet = 0;
  int32_t engine = 0;
};

class Memories {
 public:
  explicit Memories(const Executable& executable);

  int64_t engines_per_chiplet() const { return executable_.target.engines(); }
  int64_t engines() const { return std::ssize(chiplets_) * engines_per_chiplet(); }
  std::span<std::byte> host() const { return host_.bytes(); }
  // Of any memory but DRAM, which is not all in one piece.
  std::span<std::byte> whole(const Place& place) const;

  // DRAM's programs and weights stay where the executable has them, so this gives only as much of [begin, end) as lies
  // in one piece.
  std::span<const std::byte> readable(const Place& place, int64_t begin, int64_t end) const;
  std::span<std::byte> writable(const Place& place, int64_t begin, int64_t end) const;
  bool holds_weights(const Place& place, int64_t address) const;

  int64_t word(int32_t chiplet, int64_t address) const;
  // Traps unless the word is from `min` to `max`. `what` names it in the message.
  int64_t word_within(int32_t chiplet, int64_t address, int64_t min, int64_t max, const char* what) const;

  std::span<const std::byte> encoded_program(int32_t program) const;

  // Fills with bytes that are NaN in every float format.
  void poison_sram();
  void reset_state();

 private:
  struct Chiplet {
    Reservation dram;
    Reservation slot;
    Reservation shared;
    Reservation scratchpads;
    Reservation control;
  };

  std::span<std::byte> checked(const Place& place, int64_t begin, int64_t end) const;

  const Executable& executable_;
  std::vector<std::byte> programs_;       // as at the start of each DRAM
  std::vector<int64_t> program_offsets_;  // and the end of the last
  Reservation host_;
  std::vector<Chiplet> chiplets_;
};

}  // namespace tilecast::values
