// The groups that one chiplet's ops could form, and what each would take. Positions count the chiplet's ops.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/split/groups.h"

namespace tilecast {

inline constexpr size_t kMostOpsInGroup = 48;

struct TensorLife {
  size_t first = 0;
  size_t last = 0;
  int64_t bytes = 0;
  bool needs_dram = false;
};

struct GroupOption {
  size_t first = 0;
  size_t last = 0;
  Shape band;
  double passes = 1;
  int64_t band_bytes = 0;     // the most that a pass holds at once, halos included
  int64_t partial_bytes = 0;  // the most that an op would like for partial sums in one pass
  double overhead_ns = 0;     // over running each op whole: start-ups, repeated work, and weights that are read again
  // The tensors from outside that it reads or writes, with the bytes that all its passes touch.
  std::vector<std::pair<const TensorLife*, double>> outside;
};

// Keeping DRAM busy with so many bytes, with the price of that traffic.
double dram_cost_ns(const Target& target, double bytes);

class GroupOptions {
 public:
  // Says whether the group fits shared memory.
  using Offer = std::function<bool(const GroupOption&)>;

  GroupOptions(const OpGraph& graph, const ChipletOps& chiplet, int64_t shared_bytes, ComputeLibrary& library);

  const std::map<TensorId, TensorLife>& lives() const { return lives_; }
  const Op& op_at(size_t position) const { return graph_.ops[ops_[position]]; }
  bool runs_on_engines(size_t position) const;

  // What the op would like for partial sums: none, unless the weights for one array's columns overfill a piece.
  int64_t partial_bytes(size_t position) const;

  // Offers the groups that end at `last`, in ever smaller bands for as long as that lets more of them fit.
  void offer_all(size_t last, const Offer& offer);
  // Offers those that have this band. Returns whether a smaller band might let more of them fit.
  bool offer(size_t last, const Shape& band, const Offer& offer);
  // For each op from `first` to `last`: its weights stay in the scratchpads from pass to pass.
  std::vector<bool> kept_weights(size_t first, size_t last);

 private:
  struct Weights {
    double time_ns = 0;      // of the whole op
    int64_t held_bytes = 0;  // in each engine
    int64_t dram_bytes = 0;
  };

  const Weights& weights_at(size_t position);
  bool can_join(size_t position, size_t last) const;
  double refetched_bytes(size_t first, size_t last);

  const OpGraph& graph_;
  const std::vector<size_t>& ops_;
  int64_t shared_bytes_;
  ComputeLibrary& library_;
  std::map<TensorId, TensorLife> lives_;
  std::vector<std::optional<Weights>> weights_;
  std::map<size_t, double> refetched_bytes_;  // by the first op, for groups that end at `refetched_last_`
  size_t refetched_last_ = 0;
};

// The band that gives about so many passes, by cutting the outermost axes.
Shape band_for(const Kernel& kernel, int64_t passes);

}  // namespace tilecast
