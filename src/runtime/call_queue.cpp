#include "runtime/call_queue.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "simulator/values.h"
#include "support/per_process.h"

namespace tilecast {
namespace {

struct Line {
  std::deque<std::function<void()>> waiting;
  std::deque<uint64_t> unended;  // the numbers of the running job and of those that wait

  bool has_any_before(uint64_t number) const { return !unended.empty() && unended.front() < number; }
};

struct Board {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<uint64_t, Line> lines;  // by queue, for those that have a thread
  uint64_t next_number = 0;
};

std::atomic<uint64_t> queues_made;
thread_local Line* own_line = nullptr;

void work(Board& board, uint64_t queue) {
  std::unique_lock lock(board.mutex);
  own_line = &board.lines[queue];
  while (!own_line->waiting.empty()) {
    std::function<void()> job = std::exchange(own_line->waiting.front(), nullptr);
    own_line->waiting.pop_front();
    lock.unlock();
    job();
    job = nullptr;
    CallQueue::end_job_early();
    lock.lock();
  }
  board.lines.erase(queue);
  board.changed.notify_all();
}

// `is_awaited` is asked about a queue.
void wait_for(const std::function<bool(uint64_t)>& is_awaited, const CallQueue::Poll& poll) {
  auto& board = process_wide<Board>();
  std::unique_lock lock(board.mutex);
  const auto holds_up = [&, next = board.next_number](const auto& line) {
    return &line.second != own_line && is_awaited(line.first) && line.second.has_any_before(next);
  };
  while (!board.changed.wait_for(lock, kPollInterval, [&] { return std::ranges::none_of(board.lines, holds_up); })) {
    lock.unlock();
    if (poll) poll();
    lock.lock();
  }
}

}  // namespace

CallQueue::CallQueue() : id_(queues_made++) {}

void CallQueue::add(std::function<void()> job) const {
  auto& board = process_wide<Board>();
  const std::scoped_lock lock(board.mutex);
  if (!board.lines.contains(id_)) std::thread(work, std::ref(board), id_).detach();
  Line& line = board.lines[id_];
  line.waiting.push_back(std::move(job));
  line.unended.push_back(board.next_number++);
}

void CallQueue::wait(const Poll& poll) const {
  wait_for([&](uint64_t queue) { return queue == id_; }, poll);
}

void CallQueue::wait_for_all(const Poll& poll) {
  wait_for([](uint64_t /*queue*/) { return true; }, poll);
}

void CallQueue::end_job_early() {
  if (own_line == nullptr) return;
  auto& board = process_wide<Board>();
  const std::scoped_lock lock(board.mutex);
  if (own_line->unended.size() > own_line->waiting.size()) own_line->unended.pop_front();
  board.changed.notify_all();
}

void CallQueue::wait_for_threads() {
  auto& board = process_wide<Board>();
  std::unique_lock lock(board.mutex);
  board.changed.wait(lock, [&] { return board.lines.empty(); });
}

}  // namespace tilecast
