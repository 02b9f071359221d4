// Runs jobs one at a time, in order, on a thread that exists only while there is work.
//
// A forked child starts with every queue empty: the jobs stay its parent's.
#pragma once

#include <cstdint>
#include <functional>

namespace tilecast {

// A wait calls `poll` every few milliseconds, which may throw to abandon it.
class CallQueue {
 public:
  using Poll = std::function<void()>;

  CallQueue();

  // The job must not throw. It may outlive the queue, and destroy it.
  void add(std::function<void()> job) const;

  // Until the jobs added so far have ended. A job never waits for its own queue, which would deadlock.
  void wait(const Poll& poll = {}) const;
  static void wait_for_all(const Poll& poll = {});

  // Inside a job: counts it as ended, so that what it does next, such as a user's callback, holds up no wait.
  static void end_job_early();
  // Until no queue has a thread.
  static void wait_for_threads();

 private:
  uint64_t id_;
};

}  // namespace tilecast
