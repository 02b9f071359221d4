#include "simulator/values/order.h"

#include <algorithm>

#include "executable/structure.h"
#include "support/error.h"

namespace tilecast::values {
namespace {

// How far each queue of a block has got.
class Progress {
 public:
  static constexpr int32_t kNone = -1;

  Progress(const Entry& entry, const Block& block)
      : entry_(entry), block_(block), queues_(block.queues.size()), ended_(block.queues.size()) {
    for (int32_t index = 0; index < std::ssize(block.commands); ++index) {
      queues_[block.commands[index].queue].push_back(index);
    }
  }

  bool is_drained(int32_t queue) const { return ended_[queue] == std::ssize(queues_[queue]); }
  int32_t head(int32_t queue) const { return queues_[queue][ended_[queue]]; }

  bool has_ended(int32_t command) const {
    const int32_t queue = block_.commands[command].queue;
    return is_drained(queue) || head(queue) > command;
  }

  // A queue that this one's head still waits for.
  int32_t blocker(int32_t queue) const {
    for (const Wait& wait : block_.commands[head(queue)].waits) {
      if (ended_[wait.queue] < wait.count) return wait.queue;
    }
    return kNone;
  }

  void end_head(int32_t queue) {
    order.push_back(head(queue));
    ++ended_[queue];
  }

  // The first queue that can move along the chain of waits that holds this one back.
  int32_t first_ready_from(int32_t queue) const {
    for (size_t hops = 0; hops < queues_.size(); ++hops) {
      const int32_t next = blocker(queue);
      if (next == kNone) return queue;
      queue = next;
    }
    fail(ErrorKind::Hazard, "deadlock: {} waits, directly or not, for itself",
         command_text(entry_, block_, head(queue)));
  }

  Order order;

 private:
  const Entry& entry_;
  const Block& block_;
  std::vector<std::vector<int32_t>> queues_;
  std::vector<int32_t> ended_;
};

}  // namespace

Order demand_order(const Entry& entry, const Block& block) {
  Progress progress(entry, block);
  for (const bool engines_only : {true, false}) {
    for (int32_t index = 0; index < std::ssize(block.commands); ++index) {
      const Command& command = block.commands[index];
      if (engines_only && !std::holds_alternative<EngineWork>(command.work)) continue;
      while (!progress.has_ended(index)) progress.end_head(progress.first_ready_from(command.queue));
    }
  }
  return std::move(progress.order);
}

// Picking a queue afresh for each command would keep the queues roughly in step, and a missing wait often shows only
// when one runs far ahead. So the chosen queue runs for a stretch, pulling along only what it waits for.
Order shuffled_order(const Entry& entry, const Block& block, std::mt19937_64& random) {
  constexpr int kLongestStretchLog2 = 6;
  Progress progress(entry, block);
  while (progress.order.size() < block.commands.size()) {
    const auto queue = static_cast<int32_t>(random() % block.queues.size());
    for (int left = 1 << random() % (kLongestStretchLog2 + 1); left > 0 && !progress.is_drained(queue); --left) {
      progress.end_head(progress.first_ready_from(queue));
    }
  }
  return std::move(progress.order);
}

}  // namespace tilecast::values
