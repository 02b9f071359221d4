// Runs jobs one at a time, in order, on a thread of its own.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace tilecast::c_api {

// The end of a job. What the job throws is moved to the waiter, so that no two threads ever share an exception.
class Outcome {
 public:
  explicit Outcome(std::future<std::exception_ptr> thrown) : thrown_(std::move(thrown)) {}

  void wait() {
    if (const std::exception_ptr thrown = thrown_.get()) std::rethrow_exception(thrown);
  }

 private:
  std::future<std::exception_ptr> thrown_;
};

class Worker {
 public:
  Worker() : thread_([this] { work(); }) {}
  // Finishes the jobs that are left.
  ~Worker();

  Outcome add(std::function<void()> job);

 private:
  struct Job {
    std::function<void()> run;
    std::promise<std::exception_ptr> thrown;
  };

  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  bool is_closed_ = false;
  std::thread thread_;
};

}  // namespace tilecast::c_api
