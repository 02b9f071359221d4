#include "support/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "support/per_process.h"

namespace tilecast {
namespace {

// Lets threads wait for a condition on atomics. Waking a sleeper takes longer than a short loop, so they spin first.
class Signal {
 public:
  template <typename Condition>
  void wait(Condition holds) {
    constexpr std::chrono::microseconds kSpinTime(200);
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (!holds()) {
      if (std::chrono::steady_clock::now() > deadline) {
        std::unique_lock lock(mutex_);
        return changed_.wait(lock, holds);
      }
      std::this_thread::yield();
    }
  }

  void notify() {
    const std::lock_guard lock(mutex_);
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
};

// The caller waits only for workers that have joined its loop, never for one that is still waking up.
struct Crew {
  explicit Crew(int threads) {
    for (int worker = 1; worker < threads; ++worker) {
      try {
        workers.emplace_back(&Crew::work, this);
      } catch (const std::system_error&) {
        break;  // the system allows no more, and fewer threads give the same results
      }
    }
  }

  ~Crew() {
    stopping = true;
    started.notify();
    for (std::thread& worker : workers) worker.join();
  }

  const std::function<void(int64_t)>* body = nullptr;
  int64_t count = 0;
  std::atomic<int64_t> next = 0;
  std::atomic<uint64_t> loops_started = 0;
  std::atomic<bool> open = false;  // workers may join
  std::atomic<int> joined = 0;
  std::atomic<bool> stopping = false;
  Signal started;
  Signal left;
  std::mutex failure_mutex;
  std::exception_ptr failure;
  int64_t failed_index = 0;
  std::vector<std::thread> workers;

  void run_iterations() {
    for (int64_t index = next++; index < count; index = next++) {
      try {
        (*body)(index);
      } catch (...) {
        const std::lock_guard lock(failure_mutex);
        if (failure && failed_index < index) continue;
        failure = std::current_exception();
        failed_index = index;
      }
    }
  }

  void work() {
    for (uint64_t seen = 0; !stopping;) {
      started.wait([&] { return loops_started != seen || stopping; });
      seen = loops_started;
      ++joined;
      if (open) run_iterations();
      if (--joined == 0) left.notify();
    }
  }
};

}  // namespace

struct ThreadPool::State {
  int threads = 1;
  PerProcess<Crew> crew;
};

int available_threads() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

ThreadPool::ThreadPool(int threads) : state_(std::make_unique<State>()) { state_->threads = threads; }

ThreadPool::~ThreadPool() = default;

void ThreadPool::for_each(int64_t count, const std::function<void(int64_t)>& body) {
  Crew& crew = state_->crew.get([&](const Crew* /*inherited*/) { return std::make_unique<Crew>(state_->threads); });
  crew.body = &body;
  crew.count = count;
  crew.next = 0;
  if (count > 1 && !crew.workers.empty()) {
    crew.open = true;
    ++crew.loops_started;
    crew.started.notify();
  }
  crew.run_iterations();
  crew.open = false;
  crew.left.wait([&] { return crew.joined == 0; });
  if (crew.failure) std::rethrow_exception(std::exchange(crew.failure, nullptr));
}

}  // namespace tilecast
