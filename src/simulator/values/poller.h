// Gives a call's caller a regular chance to abandon it.
#pragma once

#include <chrono>
#include <functional>
#include <thread>

#include "simulator/values.h"

namespace tilecast::values {

class Poller {
 public:
  explicit Poller(const std::function<void()>& poll) : poll_(poll) {}

  // Does nothing on any thread but the one that made the poller.
  void poll_if_due() {
    if (!poll_ || std::this_thread::get_id() != caller_ || Clock::now() < due_) return;
    poll_();
    due_ = Clock::now() + kPollInterval;
  }

 private:
  using Clock = std::chrono::steady_clock;

  const std::function<void()>& poll_;
  const std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point due_ = Clock::now() + kPollInterval;
};

}  // namespace tilecast::values
