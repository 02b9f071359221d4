// Hands out the blocks of a paged cache, by their numbers, and remembers which prefixes they hold.
//
// A *piece* is a fixed number of a prompt's tokens, and its *key* stands for those and all before them. A block holds
// one or more pieces. Sequences may share it, and it keeps its pieces while it is free, until it is taken again.
#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

namespace tilecast::serving {

using PrefixKey = uint64_t;

class BlockPool {
 public:
  explicit BlockPool(int64_t blocks) : size_(blocks), free_(blocks) {}

  int64_t free_blocks() const { return free_; }
  bool is_free(int64_t block) const { return blocks_[block].users == 0; }

  // Used blocks go first, so that the simulator touches no more memory than it must. Those with pieces go last, the
  // longest free before the others.
  int64_t take();
  void share(int64_t block);
  void give_back(std::span<const int64_t> table);

  // The block's next piece.
  void remember(int64_t block, PrefixKey key);
  // A block that holds this piece, and the pieces before it that belong in the same block.
  std::optional<int64_t> find(PrefixKey key) const;

 private:
  using Blocks = std::list<int64_t>;
  struct Piece {
    PrefixKey key = 0;
    Blocks::iterator among_holders;
  };
  struct Block {
    int64_t users = 0;
    std::vector<Piece> pieces;
    Blocks::iterator among_kept;
  };

  void forget_pieces(Block& block);

  int64_t size_;
  int64_t free_;
  std::vector<Block> blocks_;  // those that were ever taken
  std::vector<int64_t> blank_;
  Blocks kept_;  // free, with pieces
  std::unordered_map<PrefixKey, Blocks> holders_;
};

}  // namespace tilecast::serving
