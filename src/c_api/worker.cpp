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

std::future<void> Worker::add(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  changed_.notify_one();
  return jobs_.emplace_back(Job{std::move(job)}).ended.get_future();
}

void Worker::work() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return is_closed_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    try {
      job.run();
      job.ended.set_value();
    } catch (...) {
      job.ended.set_exception(std::current_exception());
    }
  }
}

}  // namespace tilecast::c_api
