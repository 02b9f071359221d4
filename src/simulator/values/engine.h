// Runs a Neural Engine Clusters command.
#pragma once

#include <vector>

#include "simulator/values/memories.h"
#include "simulator/values/poller.h"
#include "simulator/values/transfer.h"
#include "support/thread_pool.h"

namespace tilecast::values {

// The command's launches, with the run-time parameters filled in.
std::vector<EngineWork::Launch> resolve_launches(const Memories& memories, int32_t chiplet, const EngineWork& work);

class Engines {
 public:
  Engines(const Executable& executable, const Memories& memories, Dma& dma, ThreadPool& pool)
      : executable_(executable), memories_(memories), dma_(dma), pool_(pool) {}

  // Traps unless the program is in each engine's scratchpad.
  void run(const Command& command, int32_t chiplet, const std::vector<EngineWork::Launch>& launches, Poller& poller);

 private:
  // What one thread runs: an engine, and perhaps its twin.
  struct Job {
    const EngineWork::Launch* first = nullptr;
    const EngineWork::Launch* second = nullptr;
  };

  std::vector<Job> jobs_of(const Command& command, int32_t chiplet, const std::vector<EngineWork::Launch>& launches);
  template <typename Take>
  void issue(const EngineWork& work, int32_t chiplet, const EngineWork::Launch& launch, const Take& take);

  const Executable& executable_;
  const Memories& memories_;
  Dma& dma_;
  ThreadPool& pool_;
};

}  // namespace tilecast::values
