#include "executable/move_blocks.h"

namespace tilecast {

Block BlockMover::operator()(Block block) {
  if (chiplets_ == 0) return block;
  for (Queue& queue : block.queues) queue.chiplet += chiplets_;
  if (block.branch) block.branch->chiplet += chiplets_;
  for (Command& command : block.commands) {
    auto* transfer = std::get_if<Transfer>(&command.work);
    if (transfer == nullptr) continue;
    const auto [entry, is_new] =
        moved_.try_emplace(&transfer->segments.items(), transfer->segments, transfer->segments);
    Segments& moved = entry->second.second;
    if (is_new) {
      for (Segment& segment : moved.edit()) {
        for (Address* side : {&segment.source, &segment.destination}) {
          if (side->space != Space::Host) side->chiplet += chiplets_;
        }
      }
    }
    transfer->segments = moved;
  }
  return block;
}

}  // namespace tilecast
