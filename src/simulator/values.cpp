#include "simulator/values.h"

#include <algorithm>
#include <random>

#include "executable/structure.h"
#include "simulator/values/control.h"
#include "simulator/values/engine.h"
#include "simulator/values/memories.h"
#include "simulator/values/order.h"
#include "simulator/values/poller.h"
#include "simulator/values/transfer.h"
#include "support/error.h"
#include "support/overloaded.h"
#include "support/text.h"
#include "support/thread_pool.h"

namespace tilecast {

using namespace values;

class ValueSimulator::State {
 public:
  State(const Executable& executable, ValueOptions options)
      : memories(executable),
        executable_(executable),
        options_(std::move(options)),
        pool_(options_.shuffle_seed ? 1 : options_.threads),
        dma_(memories, pool_, !options_.shuffle_seed && executable.target.has_scratchpads()),
        engines_(executable, memories, dma_, pool_) {
    if (options_.shuffle_seed) random_.emplace(*options_.shuffle_seed);
    for (const Entry& entry : executable.entries) orders_.emplace_back(entry.blocks.size());
  }

  ControlRecord run(int32_t entry_index, const std::function<void()>& poll) {
    const Entry& entry = executable_.entries.at(entry_index);
    Poller poller(poll);
    dma_.forget_deferred();
    if (random_) memories.poison_sram();
    ControlRecord record;
    for (int32_t block = 0; block != Block::kReturn; block = successor(entry.blocks[block])) {
      if (std::ssize(record.visits) == kMaxBlockVisits) {
        fail(ErrorKind::Run, "entry '{}' has not returned after {} blocks: check its loop's condition",
             printable(entry.name), kMaxBlockVisits);
      }
      poller.poll_if_due();
      record.visits.push_back(visit(entry, block, order_of(entry_index, block), poller));
    }
    return record;
  }

  Memories memories;

 private:
  int32_t successor(const Block& block) const {
    const auto& branch = block.branch;
    return branch && memories.word(branch->chiplet, branch->word) != 0 ? branch->block : block.next;
  }

  const Order& order_of(int32_t entry_index, int32_t block) {
    const Entry& entry = executable_.entries[entry_index];
    Order& order = orders_[entry_index][block];
    if (random_) {
      order = shuffled_order(entry, entry.blocks[block], *random_);
    } else if (order.empty()) {
      order = demand_order(entry, entry.blocks[block]);
    }
    return order;
  }

  ControlRecord::Visit visit(const Entry& entry, int32_t block_index, const Order& order, Poller& poller) {
    const Block& block = entry.blocks[block_index];
    ControlRecord::Visit visit{.block = block_index};
    for (const int32_t index : order) {
      poller.poll_if_due();
      try {
        run_command(block, index, poller, visit);
      } catch (const Error& error) {
        fail(error.kind(), "{}, in {}", error.what(), command_text(entry, block, index));
      }
    }
    dma_.finish_deferred();
    std::ranges::sort(visit.runs, {}, &ControlRecord::Run::command);
    return visit;
  }

  void run_command(const Block& block, int32_t index, Poller& poller, ControlRecord::Visit& visit) {
    const Command& command = block.commands[index];
    const int32_t chiplet = block.queues[command.queue].chiplet;
    if (command.predicate && memories.word(chiplet, *command.predicate) == 0) return;
    std::visit(Overloaded{
                   [&](const HostOp& work) {
                     const std::optional<int64_t> operations = options_.run_host_op(work, memories.host());
                     if (operations) visit.host_operations[index] = *operations;
                   },
                   [&](const EngineWork& work) {
                     engines_.run(command, chiplet, shuffled(resolve_launches(memories, chiplet, work)), poller);
                   },
                   [&](const Transfer& work) { run_transfer(work, chiplet); },
                   [&](const Confirmation&) {},
                   [&](const ControlProgram& work) {
                     visit.runs.push_back(run_control(executable_, memories, chiplet, work));
                     visit.runs.back().command = index;
                   },
               },
               command.work);
  }

  void run_transfer(const Transfer& transfer, int32_t chiplet) {
    if (!random_) return dma_.start(transfer.segments.items(), transfer.source_shift, chiplet);
    const std::vector<Segment> segments = shuffled(transfer.segments.items());  // deferred copies point into these
    dma_.start(segments, transfer.source_shift, chiplet);
    dma_.finish_deferred();
  }

  template <typename T>
  std::vector<T> shuffled(std::vector<T> items) {
    if (random_) std::ranges::shuffle(items, *random_);
    return items;
  }

  const Executable& executable_;
  const ValueOptions options_;
  ThreadPool pool_;
  Dma dma_;
  Engines engines_;
  std::optional<std::mt19937_64> random_;
  std::vector<std::vector<Order>> orders_;  // by entry and block, made on first use
};

ValueSimulator::ValueSimulator(const Executable& executable, ValueOptions options)
    : state_(std::make_unique<State>(executable, std::move(options))) {}

ValueSimulator::~ValueSimulator() = default;

std::span<std::byte> ValueSimulator::host_memory() { return state_->memories.host(); }

ControlRecord ValueSimulator::run(int32_t entry, const std::function<void()>& poll) { return state_->run(entry, poll); }

void ValueSimulator::reset_state() { state_->memories.reset_state(); }

std::span<std::byte> ValueSimulator::state_memory(int32_t chiplet, const StatePlace& state) {
  return state_->memories.writable({Space::Dram, chiplet}, state.address, state.address + state.size_bytes);
}

}  // namespace tilecast
