// Threads for loops whose iterations last from microseconds up.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace tilecast {

// The cores that this process may use.
int available_threads();

class ThreadPool {
 public:
  // The caller counts as one of the threads.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const;

  // Calls body(0) to body(count - 1) and returns when all have ended. If some throw, the lowest index's exception is
  // rethrown. One caller at a time.
  void for_each(int64_t count, const std::function<void(int64_t)>& body);

  // For a body. Whether a thread has run out of iterations, and would help with this one.
  bool has_helper() const;
  // For a body. Runs both, the second on such a thread if one comes in time.
  void share(const std::function<void()>& first, const std::function<void()>& second);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tilecast
