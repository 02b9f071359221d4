// The compiler's waits are enough, and none is spare.
#include <gtest/gtest.h>

#include "compiled.h"
#include "error_text.h"
#include "model_builder.h"
#include "simulator/hazards.h"

namespace tilecast {
namespace {

// Whether queue order and the waits put `later` after the command that the wait names.
bool is_implied(const Block& block, size_t later, const Wait& wait) {
  std::vector<std::vector<size_t>> queues(block.queues.size());
  std::vector<std::vector<size_t>> before(block.commands.size());
  for (size_t at = 0; at < block.commands.size(); ++at) {
    std::vector<size_t>& queue = queues[block.commands[at].queue];
    if (!queue.empty()) before[at].push_back(queue.back());
    queue.push_back(at);
  }
  std::vector<bool> is_reached(block.commands.size());
  for (std::vector<size_t> stack = {later}; !stack.empty();) {
    const size_t at = stack.back();
    stack.pop_back();
    if (is_reached[at]) continue;
    is_reached[at] = true;
    stack.insert(stack.end(), before[at].begin(), before[at].end());
    for (const Wait& other : block.commands[at].waits) stack.push_back(queues[other.queue][other.count - 1]);
  }
  return is_reached[queues[wait.queue][wait.count - 1]];
}

// Returns how many there were.
int remove_each_wait(const Executable& whole) {
  verify(whole);
  int removed = 0;
  const std::vector<Command>& commands = whole.entries[0].blocks[0].commands;
  for (size_t command = 0; command < commands.size(); ++command) {
    for (size_t at = 0; at < commands[command].waits.size(); ++at, ++removed) {
      SCOPED_TRACE(testing::Message() << "wait " << at << " of command " << command);
      Executable damaged = whole;
      Block& block = damaged.entries[0].blocks[0];
      block.commands[command].waits.erase(block.commands[command].waits.begin() + static_cast<int64_t>(at));
      EXPECT_FALSE(is_implied(block, command, commands[command].waits[at]));
      // The wait for the driver's handover protects no memory.
      const bool is_handover = block.queues[commands[command].waits[at].queue].kind == CommandKind::Host &&
                               block.queues[commands[command].queue].kind == CommandKind::NeuralDma;
      if (is_handover) continue;
      EXPECT_NE(error_text(ErrorKind::Hazard, [&] { verify(damaged); }), "");
    }
  }
  return removed;
}

Graph embedded_layers() {
  ModelBuilder model;
  Value x = model.weights({100, 128}).gather(model.input({64}, Format::I64));
  for (int layer = 0; layer < 3; ++layer) x = model.matmul(x, model.weights({128, 128})).apply(Arithmetic::Tanh);
  return model.finish(x);
}

TEST(Waits, EachIsNeeded) { EXPECT_GT(remove_each_wait(compile(embedded_layers(), load_target("atom"))), 10); }

TEST(Waits, EachIsNeededWhenAddressesAreReused) {
  const Target target = load_target("atom", {{"engine.scratchpad_kib", int64_t{32}},
                                             {"shared_memory.size_kib", int64_t{32}},
                                             {"engines_per_cluster", int64_t{1}}});
  EXPECT_GT(remove_each_wait(compile(embedded_layers(), target)), 30);
}

TEST(Waits, EachIsNeededAcrossChipletsAndDevices) {
  ModelBuilder model;
  Value x = model.input({1, 512});
  for (int layer = 0; layer < 3; ++layer) x = model.matmul(x, model.weights({512, 512}));
  const Target target = load_target("rebel100", {{"chiplets", int64_t{2}}, {"dram.gb_per_s", 4.0}});
  const Executable executable = compile(model.finish(x), target, {.devices = 2});
  ASSERT_FALSE(executable.entries[0].collectives.empty());
  EXPECT_GT(remove_each_wait(executable), 30);
}

}  // namespace
}  // namespace tilecast
