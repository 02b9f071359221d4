#include "compiler/schedule_commands/schedule_commands.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <queue>

#include "isa/cost.h"
#include "support/error.h"

namespace tilecast {
namespace {

template <typename T>
using MinHeap = std::priority_queue<T, std::vector<T>, std::greater<>>;

// Plays the commands out in estimated time. Whenever a queue is free, it takes the ready command with the longest path
// still ahead of it. Its own time does not count, or a long fetch would overtake the short ones that are needed first.
class ListScheduler {
 public:
  ListScheduler(const CommandList& list, const Dependencies& dependencies, const Target& target)
      : nodes_(list.tasks.size()) {
    std::map<Queue, int32_t> numbers;
    for (const Task& task : list.tasks) numbers[task.queue] = 0;
    for (auto& [queue, number] : numbers) {
      number = static_cast<int32_t>(schedule_.queues.size());
      schedule_.queues.push_back(queue);
    }
    queues_.resize(numbers.size());
    share_device_links(list, target);
    for (size_t task = nodes_.size(); task-- > 0;) {
      Node& node = nodes_[task];
      node.queue = numbers[list.tasks[task].queue];
      node.time_ns += estimate_ns(list.tasks[task], target);
      node.path_ns += node.time_ns;
      node.unmet = dependencies.before[task].size();
      for (int32_t earlier : dependencies.before[task]) {
        nodes_[earlier].after.push_back(static_cast<int32_t>(task));
        nodes_[earlier].path_ns = std::max(nodes_[earlier].path_ns, node.path_ns);
      }
    }
  }

  Schedule run() {
    for (size_t task = 0; task < nodes_.size(); ++task) {
      if (nodes_[task].unmet == 0) events_.emplace(0, kReady, static_cast<int32_t>(task));
    }
    while (!events_.empty()) {
      const auto [now_ns, kind, subject] = events_.top();
      events_.pop();
      if (kind == kReady) {
        const Node& node = nodes_[subject];
        queues_[node.queue].ready.emplace(node.time_ns - node.path_ns, subject);
        events_.emplace(std::max(now_ns, queues_[node.queue].free_ns), kTurn, node.queue);
      } else if (queues_[subject].free_ns <= now_ns && !queues_[subject].ready.empty()) {
        start_next(subject, now_ns);
      }
    }
    for (Schedule::Item& item : schedule_.items) {
      const Node& node = nodes_[item.task];
      item.is_urgent = schedule_.queues[item.queue].kind == CommandKind::TaskDma &&
                       std::ranges::any_of(node.after, [&](int32_t next) {
                         return nodes_[next].ready_ns <= item.start_ns + 2 * node.time_ns;
                       });
    }
    return std::move(schedule_);
  }

 private:
  enum Event : uint8_t { kReady, kTurn };
  struct Node {
    int32_t queue = 0;
    double time_ns = 0;
    double path_ns = 0;
    double ready_ns = 0;
    size_t unmet = 0;
    std::vector<int32_t> after;
  };
  struct QueueState {
    MinHeap<std::pair<double, int32_t>> ready;
    double free_ns = 0;
  };

  // A device's chiplets send their parts of an exchange at once, over one link.
  void share_device_links(const CommandList& list, const Target& target) {
    std::map<std::pair<int32_t, int64_t>, std::map<size_t, double>> senders;  // by collective and device
    for (size_t at = 0; at < list.tasks.size(); ++at) {
      const Task& task = list.tasks[at];
      if (task.queue.kind != CommandKind::DeviceHdma) continue;
      senders[{task.command.collective, task.queue.chiplet / target.chiplets}][at] =
          estimate_ns(task, target) - startup_ns(target, task.queue.kind);
    }
    for (const auto& sharing : senders) {
      double all_ns = 0;
      for (const auto& sender : sharing.second) all_ns += sender.second;
      for (const auto& [task, own_ns] : sharing.second) nodes_[task].time_ns = all_ns - own_ns;
    }
  }

  void start_next(int32_t number, double now_ns) {
    QueueState& queue = queues_[number];
    const int32_t task = queue.ready.top().second;
    queue.ready.pop();
    queue.free_ns = now_ns + nodes_[task].time_ns;
    schedule_.items.push_back({task, number, now_ns});
    events_.emplace(queue.free_ns, kTurn, number);
    for (int32_t next : nodes_[task].after) {
      Node& node = nodes_[next];
      node.ready_ns = std::max(node.ready_ns, queue.free_ns);
      if (--node.unmet == 0) events_.emplace(node.ready_ns, kReady, next);
    }
  }

  std::vector<Node> nodes_;
  std::vector<QueueState> queues_;
  MinHeap<std::tuple<double, Event, int32_t>> events_;
  Schedule schedule_;
};

// A command's clock holds, for each queue, how many commands are sure to have ended once it has. A dependency needs a
// wait only if no other clock already covers it.
void assign_waits(Schedule& schedule, const Dependencies& dependencies) {
  struct Placed {
    int32_t queue = 0;
    int32_t count = 0;
    size_t position = 0;
    size_t readers_left = 0;
    std::vector<int32_t> clock;
  };
  std::vector<Placed> placed(schedule.items.size());
  for (const std::vector<int32_t>& before : dependencies.before) {
    for (int32_t task : before) ++placed[task].readers_left;
  }
  std::vector<std::vector<int32_t>> clocks(schedule.queues.size(), std::vector<int32_t>(schedule.queues.size()));
  for (size_t position = 0; position < schedule.items.size(); ++position) {
    Schedule::Item& item = schedule.items[position];
    std::vector<int32_t>& clock = clocks[item.queue];
    std::vector<int32_t> before = dependencies.before[item.task];
    // Only a later command can imply an earlier one.
    std::ranges::sort(before, std::greater<>(), [&](int32_t task) { return placed[task].position; });
    for (int32_t task : before) {
      Placed& earlier = placed[task];
      if (clock[earlier.queue] < earlier.count) {
        item.waits.push_back({earlier.queue, earlier.count});
        std::ranges::transform(clock, earlier.clock, clock.begin(), std::ranges::max);
      }
      if (--earlier.readers_left == 0) earlier.clock = std::vector<int32_t>();
    }
    Placed& own = placed[item.task];
    own.queue = item.queue;
    own.count = ++clock[item.queue];
    own.position = position;
    if (own.readers_left > 0) own.clock = clock;
  }
}

}  // namespace

Schedule schedule_commands(const CommandList& list, const Dependencies& dependencies, const Target& target) {
  Schedule schedule = ListScheduler(list, dependencies, target).run();
  ensure(schedule.items.size() == list.tasks.size(), "the dependencies have a cycle");
  assign_waits(schedule, dependencies);
  return schedule;
}

}  // namespace tilecast
