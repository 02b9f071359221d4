// Computes an executable's values by running its commands on memories of the target's sizes.
// A command that breaks a rule traps with ErrorKind::Run, and a deadlock is ErrorKind::Hazard.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "executable/executable.h"
#include "simulator/control_record.h"

namespace tilecast {

inline constexpr std::chrono::milliseconds kPollInterval{5};

struct ValueOptions {
  int threads = 1;
  // Runs commands, engines and segments one at a time, in a random order that the waits allow, on SRAM filled with NaN.
  std::optional<uint64_t> shuffle_seed;
  // Does a Host command's work in the call's host memory, and returns its operations if data decided them.
  std::function<std::optional<int64_t>(const HostOp&, std::span<std::byte> host)> run_host_op;
};

// One caller at a time.
class ValueSimulator {
 public:
  // The executable has passed check_structure, has its weights, and outlives the simulator.
  ValueSimulator(const Executable& executable, ValueOptions options);
  ~ValueSimulator();

  // Space::Host: where a call finds its inputs and leaves its outputs.
  std::span<std::byte> host_memory();

  // `poll`, if given, is called about every kPollInterval on the calling thread, and may throw.
  ControlRecord run(int32_t entry, const std::function<void()>& poll = {});

  void reset_state();
  std::span<std::byte> state_memory(int32_t chiplet, const StatePlace& state);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tilecast
