// Calls an executable's entries on a simulated system, which keeps the executable's state between calls.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "executable/executable.h"
#include "simulator/control_record.h"

namespace tilecast {

struct RuntimeOptions {
  int threads = 0;  // 0 means every core that this process may use
  // Runs commands in a random order that their waits allow, on SRAM filled with NaN, to expose a missing wait.
  std::optional<uint64_t> shuffle_seed;
};

// Refuses (ErrorKind::Input) anything but one span per port, of the port's size.
void check_buffers(const Entry& entry, std::span<const std::span<const std::byte>> inputs,
                   std::span<const std::span<std::byte>> outputs);

// Safe to call from several threads: calls take turns. After a trap it can be called again, though the state holds
// whatever the failed call had written.
class Runtime {
 public:
  // Refuses (ErrorKind::Input) an executable that is for timing only.
  explicit Runtime(std::shared_ptr<const Executable> executable, const RuntimeOptions& options = {});
  ~Runtime();

  // One span per port, dense in the port's format and shape. `poll` is called every few milliseconds on the calling
  // thread, and may throw to abandon the call. An output whose size depends on data is dense in its real shape at the
  // start of its span; `shapes` receives every output's real shape.
  ControlRecord run(int32_t entry, std::span<const std::span<const std::byte>> inputs,
                    std::span<const std::span<std::byte>> outputs, const std::function<void()>& poll = {},
                    std::vector<Shape>* shapes = nullptr);

  // Gives every state its initial value again.
  void reset_state();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tilecast
