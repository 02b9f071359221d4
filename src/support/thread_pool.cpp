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

constexpr std::chrono::microseconds kSpinTime(500);

// Lets threads wait for a condition on atomics. Waking a sleeper takes longer than a short loop, so they spin first.
class Signal {
 public:
  template <typename Condition>
  void wait(Condition holds) {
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

// Work that a body leaves to any thread that has none.
struct Favour {
  const std::function<void()>& work;
  std::exception_ptr failure;
  std::atomic<bool> is_done = false;

  void run() {
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    is_done = true;
  }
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
  std::atomic<int64_t> unfinished = 0;
  std::atomic<int> helpers = 0;
  std::atomic<Favour*> asked = nullptr;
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
    for (int64_t index = next++; index < count; --unfinished, index = next++) {
      try {
        (*body)(index);
      } catch (...) {
        const std::lock_guard lock(failure_mutex);
        if (failure && failed_index < index) continue;
        failure = std::current_exception();
        failed_index = index;
      }
    }
    help();
  }

  void help() {
    ++helpers;
    for (auto last = std::chrono::steady_clock::now();
         unfinished > 0 && std::chrono::steady_clock::now() < last + kSpinTime;) {
      Favour* favour = asked;
      if (favour == nullptr || !asked.compare_exchange_strong(favour, nullptr)) {
        std::this_thread::yield();
        continue;
      }
      favour->run();
      last = std::chrono::steady_clock::now();
    }
    --helpers;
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
  Crew* working = nullptr;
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

int ThreadPool::threads() const { return state_->threads; }

void ThreadPool::for_each(int64_t count, const std::function<void(int64_t)>& body) {
  Crew& crew = state_->crew.get([&](const Crew* /*inherited*/) { return std::make_unique<Crew>(state_->threads); });
  state_->working = &crew;
  crew.body = &body;
  crew.count = count;
  crew.next = 0;
  crew.unfinished = count;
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

bool ThreadPool::has_helper() const { return state_->working->helpers > 0; }

void ThreadPool::share(const std::function<void()>& first, const std::function<void()>& second) {
  std::atomic<Favour*>& asked = state_->working->asked;
  Favour own{first};
  Favour favour{second};
  Favour* expected = nullptr;
  const bool has_asked = asked.compare_exchange_strong(expected, &favour);
  own.run();
  expected = &favour;
  if (!has_asked || asked.compare_exchange_strong(expected, nullptr)) favour.run();
  while (!favour.is_done) std::this_thread::yield();
  if (own.failure || favour.failure) std::rethrow_exception(own.failure ? own.failure : favour.failure);
}

}  // namespace tilecast
