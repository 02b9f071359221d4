// Lets Ctrl-C stop work that has released the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>

namespace tilecast {

class SignalPoller {
 public:
  // `check` may raise to abandon the work, as a signal handler may. It must outlive the poller.
  explicit SignalPoller(nanobind::handle check = {}) : check_(check) {}

  void operator()() {
    if (Clock::now() - polled_ < kInterval) return;
    const nanobind::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
    if (check_.is_valid()) check_();
    polled_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;
  // Taking the GIL from a busy thread costs milliseconds, so most polls pass without it.
  static constexpr std::chrono::milliseconds kInterval{50};

  nanobind::handle check_;
  Clock::time_point polled_ = Clock::now();
};

}  // namespace tilecast
