// Holds back the signals that would end the process, such as SIGTERM, while there is something to clean up.
#pragma once

namespace tilecast {

// When the last one ends, a signal that arrived ends the process. Signals that the program handles are left alone.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

  static bool any_arrived();
};

}  // namespace tilecast
