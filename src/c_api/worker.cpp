#include "c_api/worker.h"

namespace tilecast::c_api {

Worker::~Worker() {
  {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

Outcome Worker::add(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  changed_.notify_one();
  return Outcome(jobs_.emplace_back(Job{std::move(job)}).thrown.get_future());
}

void Worker::work() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return is_closed_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    std::exception_ptr thrown;
    try {
      job.run();
    } catch (...) {
      thrown = std::current_exception();
    }
    job.thrown.set_value(std::move(thrown));
  }
}

}  // namespace tilecast::c_api
