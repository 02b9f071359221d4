// A value that holds locks or threads. A forked child inherits those without the threads that could release them, so
// it gets a value of its own, and never destroys its parent's.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace tilecast {

// Differs between a process and its forked children.
uint64_t fork_count();

template <typename T>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (is_current(held_)) delete held_.load();
  }

  // On first use in a process, `make` is given the parent's value or null, and returns a std::unique_ptr<T>.
  template <typename Make>
  T& get(const Make& make) {
    Held* held = held_;
    if (is_current(held)) return *held->value;
    auto made = std::make_unique<Held>(Held{fork_count(), make(held != nullptr ? held->value.get() : nullptr)});
    return *(held_.compare_exchange_strong(held, made.get()) ? made.release() : held)->value;
  }

  T& get() {
    return get([](const T* /*inherited*/) { return std::make_unique<T>(); });
  }

 private:
  struct Held {
    uint64_t forks = 0;
    std::unique_ptr<T> value;
  };

  static bool is_current(const Held* held) { return held != nullptr && held->forks == fork_count(); }

  std::atomic<Held*> held_ = nullptr;
};

// The process's one T. It is never destroyed, since threads may use it while the process exits.
template <typename T>
T& process_wide() {
  static auto* const value = new PerProcess<T>();
  return value->get();
}

}  // namespace tilecast
