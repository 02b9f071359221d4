// What to give up when a memory overflows. The pipeline runs its stages again for as long as these say so.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "compiler/bufferize/bufferize.h"
#include "compiler/check_size.h"
#include "compiler/ir/allocation.h"
#include "compiler/options.h"
#include "compiler/partition/sharding.h"
#include "compiler/split/groups.h"

namespace tilecast {

// First less is fetched early, and then more tensors live in DRAM.
//
// Split judges small pieces roughly, so a plan that has them may be slower than one for less shared memory. Such a plan
// is compared with the next attempts, though it fits, and the fastest is made again.
class SramRetries {
 public:
  // It starts from the attempt that the chooser is given, and tells it the last.
  SramRetries(const Target& target, const Optimisations& optimisations, Chooser& chooser);

  GroupingLimits grouping() const;
  BufferingLimits buffering() const;
  // If not, the last attempt's pieces still serve.
  bool has_new_grouping() const;
  // Refuses the model if an SRAM is overfull and nothing is left to give up.
  bool is_needed(const PieceGraph& pieces, const MemoryPlan& plan);

 private:
  bool return_to_best();

  const Target& target_;
  const Optimisations& optimisations_;
  Chooser& chooser_;
  size_t attempt_;
  std::optional<size_t> best_;
  double best_ns_ = 0;
  bool is_final_;  // if it fits
};

// First the weights are spread thinly. After that the model is refused, but only once further attempts have found how
// many devices would do.
class DramRetries {
 public:
  // `stages` has the fused graphs of each. What is sure to overflow is refused at once.
  DramRetries(const Target& target, const Mesh& mesh, const std::vector<std::vector<const OpGraph*>>& stages);

  ShardingContext sharding() const { return {devices_, spares_dram_}; }
  // The attempt is made only for the refusal's advice.
  bool is_refusing() const { return refused_bytes_ > 0; }
  bool is_needed(const DramImage& dram);

 private:
  const Target& target_;
  Mesh mesh_;
  int32_t devices_;  // of a stage
  bool spares_dram_ = false;
  int64_t refused_bytes_ = 0;
};

}  // namespace tilecast
