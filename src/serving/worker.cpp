// Puts a stack's worker in the command stream. Its work before a call and after it is one command, which follows the
// conversion of the logits.
#include <algorithm>
#include <variant>

#include "serving/stack.h"
#include "support/error.h"

namespace tilecast::serving {
namespace {

constexpr double kNsPerUs = 1000;

void end_with(HostOp work, Entry& entry) {
  const auto last = std::ranges::find(entry.blocks, Block::kReturn, &Block::next);
  ensure(last != entry.blocks.end(), "the entry '{}' never returns", entry.name);
  std::vector<Command>& commands = last->commands;
  const auto on_host = std::find_if(commands.rbegin(), commands.rend(), [](const Command& command) {
    return std::holds_alternative<HostOp>(command.work);
  });
  ensure(on_host != commands.rend(), "the entry '{}' does not end on the host", entry.name);
  if (std::get<HostOp>(on_host->work).op == HostOp::kWorker) {
    on_host->work = std::move(work);
    return;
  }
  commands.push_back(
      {.queue = on_host->queue, .work = std::move(work), .layer = static_cast<int32_t>(entry.layers.size())});
  entry.layers.push_back({"stack.worker", "host"});
}

}  // namespace

void charge_worker(const Stack& stack, Executable& executable) {
  for (Entry& entry : executable.entries) {
    const double time_us = stack.worker.step_us + (entry.name == "prefill" ? stack.worker.prefill_us : 0);
    end_with({.op = std::string(HostOp::kWorker), .attributes = {time_us * kNsPerUs}}, entry);
  }
}

}  // namespace tilecast::serving
