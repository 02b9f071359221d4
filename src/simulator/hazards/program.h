// Checks that an engine program's three units do not race, and sums up what it does to its scratchpad.
#pragma once

#include <map>
#include <vector>

#include "simulator/hazards/byte_set.h"

namespace tilecast::hazards {

// The scratchpad accesses and waits of one run of a program.
class ProgramTrace {
 public:
  struct Effect {
    ByteSet inputs;  // read before the program has written them
    ByteSet written;
  };

  void add(const TileOp& op);
  void add_wait(uint8_t unit_mask) { events_.push_back({.wait_mask = unit_mask}); }
  // Checks all that was added since the last call. The result lasts until the next. Throws ErrorKind::Hazard.
  const Effect& finish();

 private:
  struct Event {
    uint8_t wait_mask = 0;
    TileKind kind = TileKind::Map;
    Access access = Access::Read;
    int32_t step = -1;  // none, for a wait
    int32_t part = 0;
    Footprint footprint;
    auto operator<=>(const Event&) const = default;
  };

  Effect replay() const;

  std::vector<Event> events_;
  int32_t steps_ = 0;
  // Engines differ in their parameters but seldom in their use of the scratchpad, so the trace itself is the key.
  std::map<std::vector<Event>, Effect> known_;
  size_t known_events_ = 0;
};

}  // namespace tilecast::hazards
