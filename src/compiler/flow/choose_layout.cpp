// Devices are added one at a time. Each time the layout that serves a full batch soonest is taken, among those that are
// no slower in prefill or in decode than any taken before. If there is none, the new device stays idle.
#include "compiler/flow/choose_layout.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include "compiler/flow/layouts.h"
#include "compiler/flow/marks.h"
#include "compiler/flow/work.h"
#include "graph/queries.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

// Each sequence of that batch is as long as it can be, and ends in a reply of so many tokens.
constexpr int64_t kReplyTokens = 256;
// The slowdown that counts as none.
constexpr double kSlack = 1.02;
// Work space and programs take the rest.
constexpr double kDramShare = 0.95;
// Heads that do not divide among the devices leave some waiting, and have to be moved.
constexpr double kUnevenHeads = 1.25;
// A layer's attention and its MLP each sum their shards, and then give every device the result.
constexpr double kExchangesPerLayer = 4;
// Of the shorter of compute and exchanges, the part that the other hides.
constexpr double kOverlap = 0.6;

// Waits that more devices do not shorten.
double product_overhead_ns(const Target& target) {
  return startup_ns(target, CommandKind::Engines) + startup_ns(target, CommandKind::TaskDma);
}

class Estimator {
 public:
  Estimator(const Module& module, const Target& target, const CompileOptions& options)
      : decode_(module.entries.at(0).graph),
        prefill_(module.entries.at(1).graph),
        target_(target),
        workload_(options.workload.value()),
        value_bytes_(options.precision == Format::F32 ? 4 : 2),
        weight_bytes_(bytes_of(options.weights.value_or(options.precision.value_or(target.float16)))) {
    const std::vector<bool> remade = find_remade(prefill_);
    for (const Node& node : prefill_.nodes) {
      if (const auto* state = as<primitive::State>(node)) add_state(node, *state);
      if (is_any_of<primitive::Gather>(node) && constant_of(input(prefill_, node, 0, true)) != nullptr)
        table_bytes_ += real(element_count(input(prefill_, node, 0).type.shape)) * value_bytes_;
      if (!is_any_of<primitive::MatMul, primitive::GroupedMatMul>(node) || !remade[index_of(node.inputs[1])]) continue;
      matrix_bytes_ += real(element_count(input(prefill_, node, 1).type.shape)) * read_bytes(prefill_, node);
      // The first reads the chunk's hidden states.
      if (chunk_elements_ > 0) continue;
      const Shape& rows = input(prefill_, node, 0).type.shape;
      chunk_elements_ = real(element_count(rows));
      chunk_ = element_count(rows) / rows.back();
    }
  }

  double device_bytes(const Mesh& mesh) const {
    const double layers = real(ceil_div(workload_.layers, mesh.pipeline)) / real(workload_.layers);
    return (matrix_bytes_ * layers + table_bytes_) / mesh.tensor +
           cache_bytes_ * layers * share(mesh) * heads_share(mesh);
  }

  // The first token of prompts that fill the cache, that of prompts of one chunk, and a step.
  using Times = std::array<double, 3>;
  Times times_ns(const Mesh& mesh) const {
    const double sequences = real(ceil_div(workload_.batch, mesh.data));
    const double slowest_stage = real(ceil_div(2 * workload_.layers, mesh.pipeline)) / real(2 * workload_.layers);
    const auto prefill_ns = [&](double chunks, double context) {
      const double call_ns = busy_ns(prefill_, mesh, 1, context, chunk_elements_);
      const double latency_ns = call_ns + passage_ns(mesh, chunk_elements_);
      return latency_ns + (sequences * chunks - 1) * std::max(call_ns * slowest_stage, latency_ns / mesh.pipeline);
    };
    // As one call, or as a part of the batch in each stage.
    const auto step_ns = [&](double parts) {
      const double rows = std::ceil(sequences / parts);
      const double elements = rows * chunk_elements_ / real(chunk_);
      const double call_ns = busy_ns(decode_, mesh, rows / real(workload_.batch), 1, elements);
      return std::max(call_ns + passage_ns(mesh, elements), std::ceil(sequences / rows) * call_ns * slowest_stage);
    };
    return {prefill_ns(real(ceil_div(workload_.max_len - reply_tokens(), chunk_)), 0.5), prefill_ns(1, 0),
            mesh.pipeline == 1 ? step_ns(1) : std::min(step_ns(1), step_ns(mesh.pipeline))};
  }

  double total_ns(const Times& times) const { return times.front() + real(reply_tokens()) * times.back(); }

 private:
  static double bytes_of(Format format) {
    return format == Format::I4Low || format == Format::F4Low ? 0.5 : real(size_bytes(format));
  }
  static const Node& input(const Graph& graph, const Node& node, size_t at, bool is_behind_views = false) {
    return graph[is_behind_views ? behind_views(graph, node.inputs[at]) : node.inputs[at]];
  }

  int64_t reply_tokens() const { return std::min(kReplyTokens, workload_.max_len / 2); }
  // Of the batch, in the fullest replica.
  double share(const Mesh& mesh) const { return real(ceil_div(workload_.batch, mesh.data)) / real(workload_.batch); }
  // Of the cache, on the fullest device. Chiplets that outnumber the heads hold copies.
  double heads_share(const Mesh& mesh) const {
    return real(ceil_div(heads_, mesh.tensor * target_.chiplets) * target_.chiplets) / real(heads_);
  }

  double state_bytes(const Node& node) const {
    const std::optional<Format> storage = as<primitive::State>(node)->storage;
    return storage || !is_float(node.type.format) ? bytes_of(storage.value_or(node.type.format)) : value_bytes_;
  }

  void add_state(const Node& node, const primitive::State& state) {
    cache_bytes_ += real(element_count(node.type.shape)) * state_bytes(node);
    if (state.spread_axis) heads_ = node.type.shape[*state.spread_axis];
  }

  // For each element that the node reads from DRAM.
  double read_bytes(const Graph& graph, const Node& node) const {
    if (is_any_of<primitive::PagedAttention>(node))
      return state_bytes(input(graph, node, primitive::PagedAttention::KeyPool, true));
    const auto* packed = node.inputs.size() > 1 ? as<primitive::Unpack>(input(graph, node, 1, true)) : nullptr;
    return packed != nullptr ? bytes_of(packed->codes) : weight_bytes_;
  }

  // A call's time in all its stages, for a share of the graph's rows and of a full cache.
  double busy_ns(const Graph& graph, const Mesh& mesh, double rows, double context, double hidden_elements) const {
    double time_ns = 0;
    for (const Node& node : graph.nodes) {
      NodeWork work = work_of(graph, node, rows);
      if (work.macs > 0) time_ns += product_overhead_ns(target_);
      double part = 1.0 / mesh.tensor;
      if (is_any_of<primitive::PagedAttention>(node)) {
        work.read_elements *= heads_share(mesh) / part;
        part *= context;
      }
      time_ns += part * rough_ns(work, target_, read_bytes(graph, node));
    }
    if (mesh.tensor == 1) return time_ns;
    const double bytes = hidden_elements * value_bytes_ * (mesh.tensor - 1) / mesh.tensor;
    const double exchanges = kExchangesPerLayer * real(workload_.layers);
    const double links_ns = exchanges * link_ns(target_, LinkKind::Device, bytes);
    // Only a chunk has rows enough to be cut into waves.
    const double hidden_ns = &graph == &prefill_ ? kOverlap * std::min(time_ns, links_ns) : 0;
    time_ns += exchanges * exchange_ns(target_, LinkKind::Device, bytes) - hidden_ns;
    return heads_ % mesh.tensor == 0 || mesh.tensor % heads_ == 0 ? time_ns : time_ns * kUnevenHeads;
  }

  // The rest of its latency.
  double passage_ns(const Mesh& mesh, double hidden_elements) const {
    const double hand_over_ns = exchange_ns(target_, LinkKind::Device, hidden_elements * value_bytes_ / mesh.tensor) +
                                transfer_ns(target_, CommandKind::ExternalHdma, LinkKind::Host, 0);
    return target_.host.call_us * 1000 + (mesh.pipeline - 1) * hand_over_ns;
  }

  const Graph& decode_;
  const Graph& prefill_;
  const Target& target_;
  Workload workload_;
  double value_bytes_;
  double weight_bytes_;
  double matrix_bytes_ = 0;
  double table_bytes_ = 0;
  double cache_bytes_ = 0;
  double chunk_elements_ = 0;
  int64_t chunk_ = 1;
  int64_t heads_ = 1;
};

}  // namespace

Mesh choose_layout(const Module& module, const Target& target, const CompileOptions& options) {
  if (options.devices > target.device_link.max_devices) return {options.devices};
  const Estimator estimator(module, target, options);
  const LayoutLimits limits = limits_of(module, target, options);
  const double room_bytes = kDramShare * real(target.usable_dram_bytes() * target.chiplets);
  const auto is_no_slower = [](double time_ns, double least_ns) { return time_ns <= kSlack * least_ns; };
  std::optional<Mesh> best;
  Estimator::Times best_ns{};
  std::optional<Estimator::Times> least_ns;
  for (int64_t devices = 1; devices <= options.devices; ++devices) {
    for (const Mesh& mesh : list_layouts(devices, limits)) {
      if (estimator.device_bytes(mesh) > room_bytes) continue;
      const Estimator::Times times_ns = estimator.times_ns(mesh);
      if (least_ns && !std::ranges::equal(times_ns, *least_ns, is_no_slower)) continue;
      // A tie goes to more devices, since another replica serves more requests.
      const auto rank = [&](const Estimator::Times& times, const Mesh& of) {
        return std::pair(estimator.total_ns(times), -of.devices());
      };
      if (best && rank(times_ns, mesh) >= rank(best_ns, *best)) continue;
      best = mesh;
      best_ns = times_ns;
    }
    if (!best) continue;
    if (!least_ns) least_ns = best_ns;
    std::ranges::transform(*least_ns, best_ns, least_ns->begin(), std::ranges::min);
  }
  // The compiler then says what is lacking.
  if (!best) return {options.devices};
  best->idle = options.devices - static_cast<int32_t>(best->devices());
  return *best;
}

}  // namespace tilecast
