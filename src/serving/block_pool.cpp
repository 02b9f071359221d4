#include "serving/block_pool.h"

#include "support/error.h"

namespace tilecast::serving {

int64_t BlockPool::take() {
  ensure(free_ > 0, "a block was taken from a pool that has none free");
  int64_t taken = std::ssize(blocks_);
  if (!blank_.empty()) {
    taken = blank_.back();
    blank_.pop_back();
  } else if (taken < size_) {
    blocks_.emplace_back();
  } else {
    taken = kept_.front();
    kept_.pop_front();
    forget_pieces(blocks_[taken]);
  }
  blocks_[taken].users = 1;
  --free_;
  return taken;
}

void BlockPool::share(int64_t block) {
  if (blocks_[block].users++ > 0) return;
  kept_.erase(blocks_[block].among_kept);
  --free_;
}

// From the end, since a prefix is of no use without its start.
void BlockPool::give_back(std::span<const int64_t> table) {
  for (auto number = table.rbegin(); number != table.rend(); ++number) {
    Block& block = blocks_[*number];
    if (--block.users > 0) continue;
    ++free_;
    if (block.pieces.empty()) {
      blank_.push_back(*number);
    } else {
      block.among_kept = kept_.insert(kept_.end(), *number);
    }
  }
}

void BlockPool::remember(int64_t block, PrefixKey key) {
  Blocks& holders = holders_[key];
  blocks_[block].pieces.push_back({key, holders.insert(holders.end(), block)});
}

std::optional<int64_t> BlockPool::find(PrefixKey key) const {
  const auto found = holders_.find(key);
  if (found == holders_.end()) return std::nullopt;
  return found->second.back();
}

void BlockPool::forget_pieces(Block& block) {
  for (const Piece& piece : block.pieces) {
    const auto holders = holders_.find(piece.key);
    holders->second.erase(piece.among_holders);
    if (holders->second.empty()) holders_.erase(holders);
  }
  block.pieces.clear();
}

}  // namespace tilecast::serving
