// Runs engines' tile instructions on one host thread, in the order in which they are given.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "simulator/values/poller.h"
#include "support/thread_pool.h"
#include "target/target.h"
#include "tile_math/run_tile.h"

namespace tilecast::values {

// With fewer rows or columns, the order of a product's sums can depend on how many it has.
inline constexpr int64_t kLeastFreeExtent = 16;

struct TileWork {
  TileOp op;
  TileMemories memories;
};

// A product is held back until the next one is known, so that it can read ahead for that one and for those in between.
class Units {
 public:
  // For use inside one of the pool's loops.
  Units(const Target& target, ThreadPool& pool, Poller& poller) : target_(target), pool_(pool), poller_(poller) {}

  void take(const TileWork& work);
  void finish() { finish(nullptr); }

 private:
  void finish(const TileWork* next);
  void expect(const TileWork& work, const TileWork* running);
  void run(const TileWork& work);
  void multiply(TileWork work);
  void round_to_bf16(TileWork& work, size_t source);

  const Target& target_;
  ThreadPool& pool_;
  Poller& poller_;
  bool is_first_ = true;
  std::vector<TileWork> held_;  // a product, and what came after it
  std::vector<Upcoming> upcoming_;
  std::array<std::vector<std::byte>, 2> rounded_;
};

}  // namespace tilecast::values
