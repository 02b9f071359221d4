// Split, bufferize and allocate, each by itself.
#include <gtest/gtest.h>

#include <random>

#include "compiler/allocate/allocate.h"
#include "compiler/allocate/offsets.h"
#include "compiler/bufferize/bufferize.h"
#include "compiler/fuse/fuse.h"
#include "compiler/partition/partition.h"
#include "compiler/schedule_ops/schedule_ops.h"
#include "compiler/split/split.h"
#include "compiler/tile/tile.h"
#include "model_builder.h"

namespace tilecast {
namespace {

// Three convolutions, whose tensors take 128 KiB each, on a chip with so much shared memory.
class Stages {
 public:
  explicit Stages(int64_t shared_kib, double dram_gb_per_s = 256)
      : target(load_target("atom", {{"shared_memory.size_kib", shared_kib}, {"dram.gb_per_s", dram_gb_per_s}})) {
    ModelBuilder model;
    Value x = model.input({1, 64, 64, 16});
    for (int layer = 0; layer < 3; ++layer) x = model.conv(x, 3, 16).apply(Arithmetic::Tanh);
    ShardingContext context;
    graph = partition(fuse(model.finish(x), target.float16, library, true), library, context, chooser);
  }

  PieceGraph pieces(bool in_passes = true) {
    return split(graph, {.shared_bytes = target.shared_bytes(), .passes = in_passes}, library, chooser);
  }
  CommandList commands(const BufferingLimits& limits = {}) {
    return bufferize(schedule_ops(tile(pieces(), library, chooser)), target, 1, limits);
  }

  Target target;
  ComputeLibrary library{target};
  Chooser chooser;
  OpGraph graph;
};

int64_t macs_of(const OpGraph& graph) {
  int64_t macs = 0;
  for (const Op& op : graph.ops) macs += op.macs;
  return macs;
}

int64_t bytes_moved(const CommandList& list, CommandKind kind) {
  int64_t bytes = 0;
  for (const Task& task : list.tasks) {
    if (task.queue.kind != kind) continue;
    for (const Segment& segment : std::get<Transfer>(task.command.work).segments) bytes += segment.bytes();
  }
  return bytes;
}

TEST(Split, LeavesWhatFitsInSharedMemory) {
  Stages stages(4096);
  const PieceGraph pieces = stages.pieces();
  for (size_t at = 0; at < pieces.pieces.size(); ++at) {
    const Op& op = pieces.graph.ops[at];
    EXPECT_EQ(pieces.pieces[at].passes, 1);
    EXPECT_TRUE(op.kernel() == nullptr || pieces.resident[index_of(op.outputs[0])]);
  }
}

TEST(Split, PiecesWriteEachElementOnceAndFit) {
  Stages stages(64);
  const PieceGraph pieces = stages.pieces(false);
  std::map<TensorId, std::vector<Box>> unwritten;
  for (const Op& op : pieces.graph.ops) {
    if (op.kernel() == nullptr) continue;
    const Kernel& kernel = *op.kernel();
    EXPECT_LE(kernel.inputs[0].patch_bytes(kernel.extents) + kernel.output.patch_bytes(kernel.extents),
              stages.target.shared_bytes());
    const Box box = pieces.graph.footprint(op, op.inputs.size());
    std::vector<Box>& left =
        unwritten.try_emplace(op.outputs[0], 1, Box::whole(pieces.graph[op.outputs[0]].shape)).first->second;
    int64_t fresh = 0;
    for (const Box& part : left) fresh += volume(intersection(part, box));
    EXPECT_EQ(fresh, volume(box));
    subtract(left, box);
  }
  EXPECT_EQ(unwritten.size(), 3U);
  for (const auto& [tensor, left] : unwritten) EXPECT_TRUE(left.empty());
}

TEST(Split, PassesKeepHalosAndSoRepeatNoMac) {
  Stages stages(128, 16);
  const PieceGraph pieces = stages.pieces();
  EXPECT_GT(std::ranges::max(pieces.pieces, {}, &Piece::passes).passes, 1);
  int64_t done = 0;
  for (const Op& op : pieces.graph.ops) done += op.kernel() != nullptr ? op.kernel()->macs() : 0;
  EXPECT_EQ(done, macs_of(stages.graph));
  EXPECT_EQ(macs_of(pieces.graph), macs_of(stages.graph));
}

TEST(Bufferize, ResidentTensorsNeverTouchDram) {
  EXPECT_EQ(bytes_moved(Stages(4096).commands(), CommandKind::TaskDma), 2 * 128 * 1024);
  EXPECT_GT(bytes_moved(Stages(64).commands(), CommandKind::TaskDma), 2 * 128 * 1024);
}

TEST(Bufferize, EveryFieldThatNamesABufferIsDeclared) {
  const CommandList list = Stages(128).commands();
  for (const Task& task : list.tasks) {
    for (const Relocation& relocation : task.relocations) {
      const bool is_declared = std::ranges::count(task.uses, relocation.buffer, &Use::buffer) > 0;
      EXPECT_TRUE(is_declared || list[relocation.buffer].outlasts_calls());
    }
  }
}

TEST(Bufferize, PrefetchOnlyStartsLifetimesEarlier) {
  const CommandList eager = Stages(4096).commands();
  const CommandList lazy = Stages(4096).commands({.prefetch = false});
  ASSERT_EQ(eager.buffers.size(), lazy.buffers.size());
  int64_t gained_ticks = 0;
  for (size_t at = 0; at < eager.buffers.size(); ++at) {
    EXPECT_LE(eager.buffers[at].first_tick, lazy.buffers[at].first_tick);
    gained_ticks += lazy.buffers[at].first_tick - eager.buffers[at].first_tick;
  }
  EXPECT_GT(gained_ticks, 0);
}

TEST(Allocate, BuffersAliveTogetherNeverOverlap) {
  for (uint32_t seed = 1; seed <= 100; ++seed) {
    std::minstd_rand random(seed);
    std::vector<Lifetime> lives(40);
    for (Lifetime& life : lives) {
      life.first_tick = static_cast<int64_t>(random() % 30);
      life.last_tick = life.first_tick + static_cast<int64_t>(random() % 8);
      life.size_bytes = static_cast<int64_t>(64 * (1 + random() % 20));
    }
    const int64_t least = assign_offsets(lives, 0, 3).least_bytes;
    for (const int64_t capacity : {least, 3 * least}) {
      const Offsets placed = assign_offsets(lives, capacity, 3);
      EXPECT_GE(placed.used_bytes, least);
      EXPECT_LE(placed.used_bytes, std::max(capacity, least * 3 / 2));
      for (size_t a = 0; a < lives.size(); ++a) {
        for (size_t b = 0; b < a; ++b) {
          if (lives[a].last_tick < lives[b].first_tick || lives[b].last_tick < lives[a].first_tick) continue;
          ASSERT_TRUE(placed.offsets[a] >= placed.offsets[b] + lives[b].size_bytes ||
                      placed.offsets[b] >= placed.offsets[a] + lives[a].size_bytes)
              << "seed " << seed;
        }
      }
    }
  }
}

TEST(Allocate, PrefersTheRangeThatHasBeenFreeLongest) {
  const std::vector<Lifetime> lives = {{0, 0, 64}, {1, 1, 64}, {2, 2, 64}};
  EXPECT_EQ(assign_offsets(lives, 128, 3).offsets, (std::vector<int64_t>{0, 64, 0}));
}

TEST(Allocate, GivesUpOnlyTheHeadStartsThatDoNotFit) {
  // Three fetches that would all start at once, in room for two.
  const std::vector<Lifetime> lives = {{0, 0, 64}, {0, 1, 64, 1}, {0, 2, 64, 2}};
  const Offsets placed = assign_offsets(lives, 128, 3);
  EXPECT_EQ(placed.used_bytes, 128);
  EXPECT_NE(placed.offsets[0], placed.offsets[1]);
  EXPECT_NE(placed.offsets[1], placed.offsets[2]);
}

TEST(Allocate, NamesTheMemoryThatOverflows) {
  Stages roomy(4096);
  const CommandList list = roomy.commands();
  EXPECT_FALSE(allocate(list, roomy.target).overfull);
  const auto overfull = allocate(list, Stages(64).target).overfull;
  ASSERT_TRUE(overfull);
  EXPECT_EQ(overfull->space, Space::Shared);
  EXPECT_GE(overfull->least_bytes, 2 * 128 * 1024);
}

}  // namespace
}  // namespace tilecast
