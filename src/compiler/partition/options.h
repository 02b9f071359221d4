// Lists an op's shardings with what each needs, gives and costs, and prices the exchanges between them.
#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "compiler/partition/sharding.h"

namespace tilecast {

// A *distribution* is the box of a tensor that each chiplet holds or needs. Equal ones have equal numbers.
using Distribution = std::vector<Box>;
enum class DistributionId : int32_t { OnHost = -1 };

struct ExchangeCost {
  double time_ns = 0;
  double device_link_ns = 0;  // that the busiest is busy

  ExchangeCost& operator+=(const ExchangeCost& more) {
    time_ns += more.time_ns;
    device_link_ns += more.device_link_ns;
    return *this;
  }
};

struct ShardingOption {
  ShardingChoice choice;
  std::vector<DistributionId> needs;  // for each input
  DistributionId gives{};
  double engine_ns = 0;
  ExchangeCost exchange;     // of partial sums
  double fetch_ns = 0;       // of the busiest chiplet's weights
  int64_t stored_bytes = 0;  // that it holds in DRAM
};

struct ShardCost {
  double engine_ns = 0;
  double fetch_ns = 0;
  int64_t stored_bytes = 0;
};

ShardCost cost_of_shard(const OpGraph& graph, const Op& shard, ComputeLibrary& library);
// Weights stream in ahead of the engines, as far as the scratchpads allow.
double prefetch_lead_ns(const Target& target);

class ShardingOptions {
 public:
  // On the first so many chiplets: whole devices, or a part of one.
  ShardingOptions(const OpGraph& graph, ComputeLibrary& library, int32_t chiplets);

  const std::vector<ShardingOption>& of(const Op& op);
  // Bringing each chiplet what it needs of a tensor.
  struct Fetch {
    ExchangeCost cost;
    DistributionId held_after{};
  };
  Fetch fetch(DistributionId held, DistributionId needed, Format format);
  // What the chiplets hold once they have written `added` too.
  DistributionId written(DistributionId held, DistributionId added);

  bool is_replicated(DistributionId id) const;

  DistributionId home(const DenseTensor& state);
  DistributionId intern(Distribution distribution);
  const Distribution& operator[](DistributionId id) const { return *distributions_[static_cast<size_t>(id)]; }

 private:
  std::vector<Sharding> shardings(const Kernel& kernel, bool few) const;
  ShardingOption measure(const Op& op, const Sharding& sharding, const std::vector<Shape>& shapes,
                         Format partials = Format::F32);
  DistributionId distribution(const std::vector<Shard>& shards, size_t operand, const Shape& shape);
  ShardingOption by_transfer(const Op& op);
  void add_paged(const Op& op, std::vector<ShardingOption>& options);
  void add_reduced(const Op& op, const Sharding& sharding, std::vector<ShardingOption>& options);
  void add_finished(const Op& op, const ShardingOption& main, const Partials& partials,
                    std::vector<ShardingOption>& options);
  std::vector<Shape> operand_shapes(const Op& op) const;
  DistributionId joined(DistributionId held, DistributionId added);
  ExchangeCost price(const Distribution* held, const Distribution& needed, Format format) const;

  const OpGraph& graph_;
  ComputeLibrary& library_;
  const Target& target_;
  int32_t chiplets_;
  int32_t width_;  // the chiplets in use on each device
  int32_t devices_;
  std::map<Distribution, DistributionId> numbers_;
  std::vector<const Distribution*> distributions_;
  std::map<std::vector<int64_t>, std::vector<ShardingOption>> options_;
  std::unordered_map<uint64_t, Fetch> fetches_;
  std::unordered_map<uint64_t, DistributionId> joins_;
};

}  // namespace tilecast
