// Moves the bytes of transfers, over several threads.
//
// A copy into a scratchpad is deferred, so that the thread that next runs that engine makes it and has the bytes in its
// own cache. No command can tell: whatever is deferred is finished before DRAM is written or a scratchpad is read.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "simulator/values/copy.h"
#include "simulator/values/loans.h"
#include "simulator/values/memories.h"
#include "support/thread_pool.h"

namespace tilecast::values {

class Dma {
 public:
  // Without `lends`, weights are copied like anything else.
  Dma(const Memories& memories, ThreadPool& pool, bool lends);

  // The segments must outlive their deferred copies.
  void start(std::span<const Segment> segments, int64_t source_shift, int32_t chiplet);

  // Different engines' copies can be finished at the same time.
  void finish_deferred(int32_t chiplet, int32_t engine);
  void finish_deferred();
  // Drops what an abandoned call left behind.
  void forget_deferred();

  Loans& loans(int32_t chiplet, int32_t engine) { return inbox(chiplet, engine).loans; }

 private:
  struct Inbox {
    Loans loans;
    std::vector<Copy> deferred;
  };

  Inbox& inbox(int32_t chiplet, int32_t engine) { return inboxes_[chiplet * memories_.engines_per_chiplet() + engine]; }
  void finish(Inbox& inbox) const;
  void settle_source(const Segment& segment);
  void run_in_parallel(std::span<const Copy> copies);

  const Memories& memories_;
  ThreadPool& pool_;
  const bool lends_;
  std::vector<Inbox> inboxes_;  // by engine, across the system
};

}  // namespace tilecast::values
