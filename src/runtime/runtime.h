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
  bool is_recorded = true;  // not so for the calls that the compiler makes, to calibrate
};

// Refuses (ErrorKind::Input) anything but one span per port, of the port's size.
void check_buffers(const Entry& entry, std::span<const std::span<const std::byte>> inputs,
                   std::span<const std::span<std::byte>> outputs);

// Safe to call from several threads: calls take turns. After a trap it can be called again, though the state holds
// whatever the failed call had written. A forked child can call it too, from the state that it had at the fork.
class Runtime {
 public:
  using Inputs = std::span<const std::span<const std::byte>>;
  using Outputs = std::span<const std::span<std::byte>>;
  using Poll = std::function<void()>;
  // Takes the arguments of `run`.
  using Run = std::function<void(int32_t, Inputs, Outputs, const Poll&, std::vector<Shape>*)>;

  // Refuses (ErrorKind::Input) an executable that is for timing only.
  explicit Runtime(std::shared_ptr<const Executable> executable, const RuntimeOptions& options = {});
  ~Runtime();

  // One span per port, dense in the port's format and shape. `poll` is called every few milliseconds on the calling
  // thread, and may throw to abandon the call. An output whose size depends on data is dense in its real shape at the
  // start of its span; `shapes` receives every output's real shape.
  // It comes after the calls that were submitted before it.
  ControlRecord run(int32_t entry, Inputs inputs, Outputs outputs, const Poll& poll = {},
                    std::vector<Shape>* shapes = nullptr);

  // Returns at once. Jobs run in order on another thread, and each makes its call, or skips it, through its argument.
  // A job must not throw, and the runtime must last until it has ended.
  void submit(std::function<void(const Run&)> job);
  // For the jobs that were submitted so far.
  void wait(const Poll& poll = {});

  // Gives every state its initial value again, after the calls that were submitted.
  void reset_state(const Poll& poll = {});
  // Continues from the states of a runtime of another executable, matched by name. Refuses (ErrorKind::Input), before
  // it changes any, a state that the two spread differently.
  void take_states(Runtime& other, const Poll& poll = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tilecast
