#include "compiler/check_size.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "compiler/flow/layouts.h"
#include "compiler/partition/sharding.h"
#include "support/error.h"

namespace tilecast {
namespace {

// No group takes this many passes, so a tensor of as many shared memories is sure to lie in DRAM.
constexpr double kTooManyPasses = 1024;
// Room for the copies that exchanges make, for partial sums, and for gaps between buffers.
constexpr double kWorkFactor = 4;
// Room for programs and alignment.
constexpr double kMargin = 1.02;
constexpr double kQuickToPlanBytes = 0x1p28;
constexpr double kLargestCount = 0x1p56;

// The bytes of a constant that one chiplet holds, if the op is cut along the axis that spreads it most thinly.
int64_t thinnest_bytes(const Kernel& kernel, const Access& access, int64_t chiplets) {
  const auto longest_sum = std::max_element(kernel.extents.begin() + kernel.parallel_axes, kernel.extents.end());
  int64_t least = access.patch_bytes(kernel.extents);
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    const bool is_summed = kernel.core == Core::Mac && kernel.extents.begin() + axis == longest_sum;
    if (!kernel.can_cut(axis) || (axis >= kernel.parallel_axes && !is_summed)) continue;
    Shape part = kernel.extents;
    part[axis] = ceil_div(part[axis], chiplets);
    least = std::min(least, access.patch_bytes(part));
  }
  return least;
}

// Bounds on the DRAM of the fullest chiplet.
class Sizes {
 public:
  Sizes(std::span<const OpGraph* const> graphs, const Target& target) : target_(target) {
    for (const OpGraph* graph : graphs) {
      add_lasting(*graph);
      add_passing(*graph);
    }
  }

  // If everything but the states were shared out evenly.
  double least_bytes(int64_t devices) const {
    const auto chiplets = static_cast<int32_t>(devices * target_.chiplets);
    const bool is_in_dram = largest_bytes_ > kTooManyPasses * real(target_.shared_bytes() * chiplets);
    double total = std::max(port_bytes_, is_in_dram ? largest_bytes_ : 0);
    for (const auto& [key, weights] : weights_) total += real(weights.bytes);
    for (const auto& [name, state] : states_) {
      for (const Box& box : home_of(*state, chiplets)) total += real(volume(box) * size_bytes(state->format));
    }
    return std::max(total / chiplets, first_chiplets_state_bytes(chiplets));
  }

  // If each op's weights were spread thinly, and no activation at all.
  double ample_bytes(int64_t devices) const {
    const auto chiplets = static_cast<int32_t>(devices * target_.chiplets);
    double total = first_chiplets_state_bytes(chiplets) + kWorkFactor * (port_bytes_ + live_bytes_);
    for (const auto& [key, weights] : weights_) {
      int64_t most = weights.readers.empty() ? weights.bytes : 0;
      for (const auto& [kernel, access] : weights.readers) {
        most = std::max(most, thinnest_bytes(*kernel, *access, chiplets));
      }
      total += real(most);
    }
    return kMargin * total;
  }

 private:
  struct Weights {
    int64_t bytes = 0;
    std::vector<std::pair<const Kernel*, const Access*>> readers;  // those of whose constants it is the largest
  };

  double first_chiplets_state_bytes(int32_t chiplets) const {
    double total = 0;
    for (const auto& [name, state] : states_) {
      total += real(volume(home_of(*state, chiplets).front()) * size_bytes(state->format));
    }
    return total;
  }

  void add_lasting(const OpGraph& graph) {
    for (const Op& op : graph.ops) {
      const auto constant_bytes = [&](TensorId id) { return graph[id].constant ? graph[id].bytes() : 0; };
      const auto largest = std::ranges::max_element(op.inputs, {}, constant_bytes);
      for (size_t at = 0; at < op.operands(); ++at) {
        const DenseTensor& tensor = graph[op.operand(at)];
        if (tensor.state && !tensor.state->name.empty()) states_[tensor.state->name] = &tensor;
        if (!tensor.constant || op.kernel() == nullptr) continue;
        Weights& weights = weights_[key_of(*tensor.constant, tensor.format)];
        weights.bytes = tensor.bytes();
        if (op.operand(at) == *largest) weights.readers.emplace_back(op.kernel(), &op.kernel()->inputs[at]);
      }
    }
  }

  // What crosses the host link stays in DRAM for the whole call.
  void add_passing(const OpGraph& graph) {
    std::vector<double> crossing(graph.tensors.size());
    std::map<TensorId, std::pair<size_t, size_t>> lives;
    for (size_t index = 0; index < graph.ops.size(); ++index) {
      const Op& op = graph.ops[index];
      for (size_t at = 0; at < op.operands(); ++at) {
        const TensorId id = op.operand(at);
        const DenseTensor& tensor = graph[id];
        if (tensor.constant || (tensor.state && !tensor.state->name.empty())) continue;
        if (tensor.chiplet != kHost) lives.try_emplace(id, index, index).first->second.second = index;
        if ((tensor.chiplet == kHost) == (op.kernel() == nullptr)) continue;
        double read = real(op.kernel() != nullptr ? size_bytes(tensor.format) : tensor.bytes());
        for (size_t dim = 0; op.kernel() != nullptr && dim < op.kernel()->operand(at).dims.size(); ++dim) {
          read *= real(op.kernel()->operand(at).dims[dim].size);
        }
        crossing[index_of(id)] = std::clamp(read, crossing[index_of(id)], real(tensor.bytes()));
      }
    }
    port_bytes_ = std::max(port_bytes_, std::accumulate(crossing.begin(), crossing.end(), 0.0));
    std::vector<double> live(graph.ops.size() + 1);
    for (const auto& [id, life] : lives) {
      const double bytes = real(graph[id].bytes());
      largest_bytes_ = std::max(largest_bytes_, bytes);
      live[life.first] += bytes;
      live[life.second + 1] -= bytes;
    }
    std::partial_sum(live.begin(), live.end(), live.begin());
    live_bytes_ = std::max(live_bytes_, std::ranges::max(live));
  }

  const Target& target_;
  std::map<ConstantKey, Weights> weights_;
  std::map<std::string, const DenseTensor*> states_;
  // Each is the most of any graph.
  double port_bytes_ = 0;
  double live_bytes_ = 0;
  double largest_bytes_ = 0;
};

// A replica takes `needed` devices or more.
std::string advice_on_layouts(const Target& target, const Mesh& mesh, int64_t needed) {
  const std::vector<Mesh> layouts = list_layouts(mesh.devices(), {.stages = mesh.pipeline,
                                                                  .replicas = mesh.devices() / needed,
                                                                  .replica_devices = target.device_link.max_devices});
  if (layouts.empty())
    return fmt::format("With parallel {}, a replica takes {} devices or more", to_text(mesh), needed);
  return fmt::format("A replica takes {} devices or more. {}", needed, offer_layouts(layouts));
}

}  // namespace

std::optional<Overflow> check_size(std::span<const OpGraph* const> graphs, const Target& target, const Mesh& mesh) {
  const int32_t devices = mesh.tensor;
  const Sizes sizes(graphs, target);
  const double usable = real(target.usable_dram_bytes());
  const double needed = sizes.least_bytes(devices);
  if (needed <= usable) return std::nullopt;
  const int64_t most = target.device_link.max_devices;
  int64_t fewest = devices + 1;
  while (fewest <= most && sizes.least_bytes(fewest) > usable) ++fewest;
  int64_t ample = fewest;
  while (ample <= most && sizes.ample_bytes(ample) > usable) ++ample;
  if (mesh.is_tensor_alone() && ample > fewest && needed * real(devices * target.chiplets) < kQuickToPlanBytes)
    return Overflow{static_cast<int64_t>(needed), static_cast<int32_t>(fewest)};
  refuse_for_dram(target, mesh, static_cast<int64_t>(std::min(needed, kLargestCount)), ample <= most ? ample : fewest,
                  ample <= most);
}

void refuse_for_dram(const Target& target, const Mesh& mesh, int64_t chiplet_bytes, int64_t devices, bool is_sure) {
  const int64_t most = target.device_link.max_devices;
  const std::string remedy =
      !mesh.is_tensor_alone() ? advice_on_layouts(target, mesh, devices * mesh.pipeline)
      : devices > most        ? fmt::format("Not even {} devices would do: raise dram.size_gib", most)
      : is_sure               ? fmt::format("It fits on {0} devices: compile with devices={0} (--devices {0})", devices)
                              : fmt::format("It takes {0} devices or more: try devices={0} (--devices {0})", devices);
  const int64_t needed = chiplet_bytes * target.chiplets;
  fail(ErrorKind::Capacity,
       "the model does not fit DRAM: it needs {} ({} bytes) on each device, and {} has {} usable. {}",
       bytes_text(needed), needed, target.name, bytes_text(target.usable_dram_bytes() * target.chiplets), remedy);
}

}  // namespace tilecast
