// Runs jobs one at a time, in order, on a thread of its own.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace tilecast::c_api {

class Worker {
 public:
  Worker() : thread_([this] { work(); }) {}
  // Finishes the jobs that are left.
  ~Worker();

  // The future holds what the job throws.
  std::future<void> add(std::function<void()> job);

 private:
  struct Job {
    std::function<void()> run;
    std::promise<void> ended;
  };

  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> jobs_;
  bool is_closed_ = false;
  std::thread thread_;
};

}  // namespace tilecast::c_api
