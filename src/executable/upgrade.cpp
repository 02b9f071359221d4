#include "executable/upgrade.h"

#include <optional>

namespace tilecast {
namespace {

// In format 1, the device commands that waited for nothing started once the host had done the conversions that it could
// do before anything else.
void wait_for_conversions(Block& block) {
  std::optional<Wait> converted;
  std::vector<int32_t> counts(block.queues.size());
  std::vector<bool> is_held_up(block.queues.size());
  std::vector<Command*> unheld;
  for (Command& command : block.commands) {
    const auto* work = std::get_if<HostOp>(&command.work);
    const int32_t count = ++counts[command.queue];
    if (work == nullptr && count == 1 && command.waits.empty()) unheld.push_back(&command);
    if (work == nullptr || work->op != HostOp::kConvert || !command.waits.empty()) is_held_up[command.queue] = true;
    if (!is_held_up[command.queue]) converted = Wait{command.queue, count};
  }
  for (Command* command : unheld) {
    if (converted) command->waits.push_back(*converted);
  }
}

}  // namespace

void upgrade(Executable& executable, uint64_t from_version) {
  for (Entry& entry : executable.entries) {
    if (from_version < 2 && !entry.blocks.empty()) wait_for_conversions(entry.blocks.front());
  }
}

}  // namespace tilecast
