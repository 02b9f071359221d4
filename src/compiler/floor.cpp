#include "compiler/floor.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "compute_library/least_work.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

// What an op costs at least.
struct Demand {
  double work_ns = 0;     // with all the chiplets at it
  double latency_ns = 0;  // which sharing it out does not shorten
  bool is_whole = false;  // all of its result is needed
};

// Run-time lengths can shrink these to nothing.
bool has_fixed_work(const Kernel& kernel) { return !kernel.paging && !kernel.routing && !kernel.varies_rows; }

class Floor {
 public:
  Floor(const OpGraph& graph, const std::set<ValueId>& joined, const Target& target, int32_t devices)
      : graph_(graph), target_(target), chiplets_(real(devices * target.chiplets)), demands_(graph.ops.size()) {
    // A pass over a band computes only what its readers need.
    std::vector<double> needed(graph.tensors.size());
    for (size_t at = graph.ops.size(); at-- > 0;) {
      const Op& op = graph.ops[at];
      const Kernel* kernel = op.kernel();
      const DenseTensor& result = graph[op.outputs[0]];
      const double share = kernel == nullptr || result.state ? 1 : std::min(needed[index_of(op.outputs[0])], 1.0);
      for (size_t input = 0; input < op.inputs.size(); ++input) {
        needed[index_of(op.inputs[input])] += share * share_read(op, input);
      }
      if (kernel == nullptr || !has_fixed_work(*kernel)) continue;
      Demand& demand = demands_[at];
      demand.is_whole = share > kNearlyAll;
      if (kernel->runs_on_engines()) demand.work_ns = share * work_ns(*kernel) / chiplets_;
      if (demand.is_whole)
        demand.latency_ns = latency_ns(*kernel, result.value ? joined.contains(*result.value) : !joined.empty());
    }
  }

  double ns() const { return host_link_ns() + std::max({engines_ns(), path_ns(), weights_ns()}); }

 private:
  static constexpr double kNearlyAll = 1 - 1e-9;

  double share_read(const Op& op, size_t input) const {
    if (op.kernel() == nullptr) return 1;
    const int64_t elements = std::max<int64_t>(element_count(graph_[op.inputs[input]].shape), 1);
    return std::min(real(elements_reached(op.kernel()->inputs[input], op.kernel()->extents)) / real(elements), 1.0);
  }

  double work_ns(const Kernel& kernel) {
    if (kernel.core != Core::Attention) return least_work_ns(target_, kernel);
    const auto [entry, is_new] = attention_ns_.try_emplace(signature_of(kernel, false));
    if (is_new) entry->second = least_work_ns(target_, kernel);
    return entry->second;
  }

  double latency_ns(const Kernel& kernel, bool is_joined) const {
    if (!kernel.runs_on_engines()) return startup_ns(target_, CommandKind::TaskDma);
    const bool loads = !std::ranges::all_of(kernel.inputs, &Access::preloaded);
    return (is_joined ? 0 : startup_ns(target_, CommandKind::Engines)) +
           (loads ? 2 : 1) * target_.engine.port_latency_ns;
  }

  // A chiplet runs one engine command at a time.
  double engines_ns() const {
    double total_ns = 0;
    for (size_t at = 0; at < demands_.size(); ++at) {
      const Kernel* kernel = graph_.ops[at].kernel();
      if (kernel != nullptr && kernel->runs_on_engines())
        total_ns += demands_[at].work_ns + demands_[at].latency_ns / chiplets_;
    }
    return total_ns;
  }

  // For each op, the largest sum of a cost along a chain of ops that ends with it, each reading all of the last's
  // result.
  std::vector<double> longest_chains(double Demand::*cost) const {
    std::vector<double> by_tensor(graph_.tensors.size());
    std::vector<double> by_op;
    for (size_t at = 0; at < graph_.ops.size(); ++at) {
      const Op& op = graph_.ops[at];
      double before_ns = 0;
      for (size_t input = 0; input < op.inputs.size(); ++input) {
        if (waits_for_all(at, input)) before_ns = std::max(before_ns, by_tensor[index_of(op.inputs[input])]);
      }
      by_op.push_back(before_ns + demands_[at].*cost);
      double& result_ns = by_tensor[index_of(op.outputs[0])];
      result_ns = std::max(result_ns, by_op.back());
    }
    return by_op;
  }

  bool waits_for_all(size_t op, size_t input) const {
    const Op& reader = graph_.ops[op];
    const TensorId tensor = reader.inputs[input];
    if (!demands_[op].is_whole || graph_[tensor].state) return false;
    double share = 0;
    for (size_t at = 0; at < reader.inputs.size(); ++at)
      share += reader.inputs[at] == tensor ? share_read(reader, at) : 0;
    return share > kNearlyAll;
  }

  double path_ns() const { return demands_.empty() ? 0 : std::ranges::max(longest_chains(&Demand::latency_ns)); }

  // When an op ends, the products that follow from it have yet to read their weights, and SRAM holds only so many.
  double weights_ns() const {
    const double sram_bytes =
        chiplets_ *
        real(target_.shared_bytes() + (target_.has_scratchpads() ? target_.scratchpad_bytes() * target_.engines() : 0));
    const std::vector<double> ends_ns = longest_chains(&Demand::work_ns);
    std::vector<double> later_bytes(graph_.tensors.size());
    std::vector<bool> is_counted(graph_.tensors.size());
    double longest_ns = 0;
    for (size_t at = graph_.ops.size(); at-- > 0;) {
      const Op& op = graph_.ops[at];
      double bytes = later_bytes[index_of(op.outputs[0])];
      longest_ns = std::max(
          longest_ns, ends_ns[at] + link_ns(target_, LinkKind::Dram, std::max(bytes - sram_bytes, 0.0)) / chiplets_);
      if (!demands_[at].is_whole) continue;
      const Kernel& kernel = *op.kernel();
      if (kernel.core == Core::Mac && kernel.inputs[1].preloaded) {
        const double own = share_read(op, 1) * real(graph_[op.inputs[1]].bytes());
        bytes += is_counted[index_of(op.inputs[1])] ? std::max(own - sram_bytes, 0.0) : own;
        is_counted[index_of(op.inputs[1])] = true;
      }
      for (size_t input = 0; input < op.inputs.size(); ++input) {
        if (!waits_for_all(at, input)) continue;
        double& later = later_bytes[index_of(op.inputs[input])];
        later = std::max(later, input == 0 ? bytes : later_bytes[index_of(op.outputs[0])]);
      }
    }
    return longest_ns;
  }

  // The start-ups between the host and shared memory, where no op can do without them.
  double host_link_ns() const {
    std::vector<bool> is_from_host(graph_.tensors.size());
    bool all_wait = true;
    bool all_leave = true;
    bool has_kernels = false;
    for (const Op& op : graph_.ops) {
      const bool waits = op.kernel() == nullptr ||
                         std::ranges::any_of(op.inputs, [&](TensorId input) { return is_from_host[index_of(input)]; });
      for (const TensorId output : op.outputs) is_from_host[index_of(output)] = waits;
      all_wait &= waits && (op.kernel() == nullptr || op.kernel()->core != Core::Scatter);
      all_leave &= !graph_[op.outputs[0]].state;
      has_kernels |= op.kernel() != nullptr;
    }
    return has_kernels ? ((all_wait ? 1 : 0) + (all_leave ? 1 : 0)) * startup_ns(target_, CommandKind::ExternalHdma)
                       : 0;
  }

  const OpGraph& graph_;
  const Target& target_;
  double chiplets_;
  std::vector<Demand> demands_;
  std::map<std::vector<int64_t>, double> attention_ns_;
};

std::set<ValueId> joined_values(const PieceGraph& pieces) {
  std::set<ValueId> values;
  std::map<int32_t, bool> joins_next;  // by chiplet
  for (size_t at = 0; at < pieces.pieces.size(); ++at) {
    if (!pieces.pieces[at].tiling) continue;
    const DenseTensor& result = pieces.graph[pieces.graph.ops[at].outputs[0]];
    if (std::exchange(joins_next[result.chiplet], pieces.pieces[at].joins_next))
      values.insert(result.value.value_or(ValueId{-1}));
  }
  return values;
}

}  // namespace

double floor_ns(const OpGraph& fused, const PieceGraph& pieces, const Target& target, int32_t devices) {
  return Floor(fused, joined_values(pieces), target, devices).ns();
}

}  // namespace tilecast
