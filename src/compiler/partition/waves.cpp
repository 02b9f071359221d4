#include "compiler/partition/waves.h"

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <utility>

#include "graph/elements.h"

namespace tilecast {
namespace {

class WaveCutter {
 public:
  WaveCutter(const OpGraph& graph, const std::vector<ShardingChoice>& choices, WavesOf kind, int32_t count)
      : graph_(graph), choices_(choices), kind_(kind), count_(count), writers_(graph.tensors.size()) {
    for (size_t index = 0; index < graph.ops.size(); ++index) {
      for (const TensorId output : graph.ops[index].outputs) writers_[index_of(output)].push_back(index);
    }
    result_.graph = {graph.tensors, {}, graph.layers, graph.inputs, graph.outputs};
  }

  Waves run() {
    for (size_t index = 0; index < graph_.ops.size(); ++index) parts_.push_back(waves_of(index));
    const std::vector<TensorList> apart = tensors_by_wave();
    std::vector<bool> is_late(graph_.tensors.size());
    for (size_t index = 0; index < graph_.ops.size(); ++index) {
      const Op& op = graph_.ops[index];
      const std::optional<int> axis = row_axis(index);
      const bool waits = std::ranges::any_of(op.inputs, [&](TensorId input) { return is_late[index_of(input)]; });
      for (const TensorId output : op.outputs) is_late[index_of(output)] = axis || waits;
      if (is_sliced(index)) {
        ShardingChoice choice = choices_[index];
        for (choice.slices = count_; choice.slice < count_; ++choice.slice) add(op, choice, choice.slice);
        is_late[index_of(op.outputs[0])] = true;
        continue;
      }
      if (!axis) {
        add(op, choices_[index], waits ? count_ - 1 : 0);
        continue;
      }
      for (size_t wave = 0; wave < parts_[index].size(); ++wave) {
        Op& part = parts_[index][wave];
        for (size_t at = 0; at < part.operands(); ++at) {
          const TensorList& own = apart[index_of(part.operand(at))];
          if (!own.empty()) part.operand(at) = own[wave];
        }
        ShardingChoice choice = fitted(choices_[index], *axis, *op.kernel(), *part.kernel());
        add(std::move(part), std::move(choice), static_cast<int32_t>(wave));
      }
    }
    return std::move(result_);
  }

 private:
  void add(Op op, ShardingChoice choice, int32_t wave) {
    result_.graph.ops.push_back(std::move(op));
    result_.choices.push_back(std::move(choice));
    result_.numbers.push_back(wave);
  }

  // Columns are cut within each shard, which so keeps its weights.
  bool is_sliced(size_t index) const {
    const Op& op = graph_.ops[index];
    const ShardingChoice& choice = choices_[index];
    if (kind_ != WavesOf::Columns || !choice.finish || choice.within_devices || graph_[op.outputs[0]].state)
      return false;
    const Kernel& kernel = *op.kernel();
    const int axis = kernel.parallel_axes - 1;
    if (kernel.core != Core::Mac || kernel.routing || axis < 0 || !kernel.can_cut(axis)) return false;
    return (kernel.extents[axis] - 1) % choice.main.part[axis] + 1 >= count_;
  }

  // The outermost axis, unless weights follow it: entries must agree on how those are spread. A state is written whole.
  std::optional<int> row_axis(size_t index) const {
    const Op& op = graph_.ops[index];
    const Kernel* kernel = op.kernel();
    if (kind_ != WavesOf::Rows || kernel == nullptr || graph_[op.outputs[0]].state ||
        element_count(kernel->extents) == 0)
      return {};
    int axis = 0;
    while (axis < kernel->parallel_axes && kernel->extents[axis] == 1) ++axis;
    if (axis == kernel->parallel_axes || !kernel->can_cut(axis)) return {};
    // Paged attention must keep all its shards, since they lie with the pools.
    if (kernel->paging && (axis > attention::kQueries || choices_[index].main.part[axis] < kernel->extents[axis]))
      return {};
    for (size_t at = 0; at < kernel->core_inputs && kernel->core != Core::Attention; ++at) {
      if (graph_[op.inputs[at]].constant && kernel->inputs[at].uses(axis)) return {};
    }
    return axis;
  }

  std::vector<Op> waves_of(size_t index) {
    const Op& op = graph_.ops[index];
    const std::optional<int> axis = row_axis(index);
    if (!axis) return {};
    Shape part = op.kernel()->extents;
    part[*axis] = ceil_div(part[*axis], count_);
    std::vector<Op> waves;
    for (const Box& box : cover(op.kernel()->extents, part)) waves.push_back(without_unseen_keys(restricted(op, box)));
    return waves;
  }

  // Under a causal mask, a wave then need not wait for the keys of later ones.
  Op without_unseen_keys(Op op) {
    const Kernel& kernel = *op.kernel();
    if (kernel.core != Core::Attention || !kernel.has_bias()) return op;
    const DenseTensor& bias = graph_[op.inputs[attention::kBias]];
    const int keys = kernel.parallel_axes;
    const std::vector<Dim>& dims = kernel.inputs[attention::kBias].dims;
    const Dim columns{.size = kernel.extents[keys], .stride = 1, .axis = keys};
    if (!bias.constant || !has_data(*bias.constant) || bias.shape.back() != columns.size ||
        kernel.inputs[attention::kBias].offset % columns.size != 0 || std::ranges::count(dims, columns) == 0) {
      return op;
    }
    const Box read = graph_.footprint(op, attention::kBias);
    auto [entry, is_new] = seen_keys_.try_emplace({op.inputs[attention::kBias], read}, 1);
    if (is_new) {
      const std::vector<double> values = read_floats(part_of(*bias.constant, read));
      for (int64_t at = 0; at < std::ssize(values); ++at) {
        if (values[at] == -std::numeric_limits<double>::infinity()) continue;
        entry->second = std::max(entry->second, at % columns.size + 1);
      }
    }
    Box seen = Box::whole(kernel.extents);
    seen.extents[keys] = entry->second;
    return restricted(op, seen);
  }

  // Where each wave reads only what it wrote itself, it gets a tensor of its own, of which it fills just its part.
  std::vector<TensorList> tensors_by_wave() {
    std::vector<size_t> counts(graph_.tensors.size());
    for (size_t tensor = 0; tensor < counts.size(); ++tensor) {
      if (writers_[tensor].size() == 1) counts[tensor] = parts_[writers_[tensor][0]].size();
    }
    for (const OpGraph::Port& port : graph_.outputs) counts[index_of(port.tensor)] = 0;
    for (size_t index = 0; index < graph_.ops.size(); ++index) {
      for (size_t at = 0; at < graph_.ops[index].inputs.size(); ++at) {
        size_t& count = counts[index_of(graph_.ops[index].inputs[at])];
        if (count > 0 && !reads_own_wave(index, at)) count = 0;
      }
    }
    std::vector<TensorList> apart(counts.size());
    for (size_t tensor = 0; tensor < counts.size(); ++tensor) {
      while (apart[tensor].size() < counts[tensor]) apart[tensor].push_back(result_.graph.add(graph_.tensors[tensor]));
    }
    return apart;
  }

  bool reads_own_wave(size_t reader, size_t input) const {
    const size_t writer = writers_[index_of(graph_.ops[reader].inputs[input])][0];
    return std::ranges::equal(parts_[reader], parts_[writer], [&](const Op& reading, const Op& writing) {
      const Box written = graph_.footprint(writing, writing.inputs.size());
      return hull(written, graph_.footprint(reading, input)) == written;
    });
  }

  static ShardingChoice fitted(ShardingChoice choice, int axis, const Kernel& whole, const Kernel& wave) {
    const auto fit = [&](int64_t& part) { part = ceil_div(wave.extents[axis], ceil_div(whole.extents[axis], part)); };
    fit(choice.main.part[axis]);
    if (choice.finish) fit(choice.finish->part[axis]);
    if (choice.within_devices) fit(choice.within_devices->part[axis + 1]);
    std::ranges::transform(choice.main.part, wave.extents, choice.main.part.begin(), std::ranges::min);
    return choice;
  }

  const OpGraph& graph_;
  const std::vector<ShardingChoice>& choices_;
  WavesOf kind_;
  int32_t count_;
  std::vector<std::vector<size_t>> writers_;  // of each tensor
  std::vector<std::vector<Op>> parts_;        // of each op; none if it stays whole
  std::map<std::pair<TensorId, Box>, int64_t> seen_keys_;
  Waves result_;
};

}  // namespace

Waves cut_into_waves(const OpGraph& graph, const std::vector<ShardingChoice>& choices, WavesOf kind, int32_t count) {
  return WaveCutter(graph, choices, kind, count).run();
}

}  // namespace tilecast
