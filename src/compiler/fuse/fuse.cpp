#include "compiler/fuse/fuse.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <utility>

#include "compiler/fuse/channel_scales.h"
#include "compiler/fuse/forward_copies.h"
#include "compiler/fuse/lower.h"
#include "compiler/fuse/match_copy_axes.h"
#include "compiler/fuse/merge.h"
#include "compiler/fuse/narrow_sums.h"
#include "compiler/fuse/order.h"
#include "compiler/fuse/wide_attention.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr size_t kNone = SIZE_MAX;

// Where a group's rows lie is known too late for an input that is preloaded or padded by rows.
bool can_route(const Kernel& kernel) {
  return std::ranges::none_of(kernel.inputs, [&](const Access& input) {
    return input.uses(0) && (input.preloaded || input.padded(kernel.extents));
  });
}

// Decides which ops become one. An op joins the region that holds all its readers, if they read it element for element.
class Regions {
 public:
  Regions(const OpGraph& graph, const ComputeLibrary& library)
      : graph_(graph),
        library_(library),
        readers_(graph.tensors.size()),
        writers_(graph.tensors.size()),
        root_(graph.ops.size()),
        members_(graph.ops.size()) {
    for (size_t index = 0; index < graph.ops.size(); ++index) {
      for (TensorId input : graph.ops[index].inputs) {
        OpNumbers& readers = readers_[index_of(input)];
        if (readers.empty() || readers.back() != index) readers.push_back(index);
      }
      for (TensorId output : graph.ops[index].outputs) writers_[index_of(output)].push_back(index);
      root_[index] = index;
      members_[index] = {index};
      follows_core_.push_back(follows_core(graph.ops[index]));
    }
  }

  // Joining elementwise work first leaves a bias or a residual with the matmul, where it overlaps the tensor unit,
  // rather than with the norm that follows.
  void grow(bool with_rows) {
    for (size_t index = graph_.ops.size(); index-- > 0;) {
      const size_t root = sole_reader_region(index);
      if (root == kNone || !can_join(index, root, with_rows)) continue;
      OpNumbers members;
      std::ranges::merge(members_[index], members_[root], std::back_inserter(members));
      const Op merged = merge_ops(graph_.ops, members);
      const Kernel& kernel = *merged.kernel();
      if (kernel.inputs.size() > kMaxKernelInputs || kernel.body.size() > kMaxKernelSteps) continue;
      if (reads_too_late(members_[index], root) || overwrites_own_input(merged)) continue;
      if (kernel.routing && !can_route(kernel)) continue;
      if (kernel.folds_rows() && !fits_whole_rows(kernel, library_)) continue;
      for (size_t member : members) root_[member] = root;
      members_[root] = std::move(members);
      members_[index].clear();
    }
  }

  // Empty unless the op is the last of its region.
  const OpNumbers& members(size_t op) const { return members_[op]; }

 private:
  bool follows_core(const Op& op) const {
    if (op.kernel() == nullptr) return false;
    return op.kernel()->core != Core::None || std::ranges::any_of(op.inputs, [&](TensorId input) {
             const OpNumbers& writers = writers_[index_of(input)];
             return writers.size() == 1 && follows_core_[writers[0]] && readers_[index_of(input)].size() == 1 &&
                    graph_[input].shape == op.kernel()->extents;
           });
  }

  // Whether ops, if they ran as late as `root`, would read a state that has changed since.
  bool reads_too_late(const OpNumbers& ops, size_t root) const {
    for (const size_t op : ops) {
      for (const TensorId input : graph_.ops[op].inputs) {
        if (!graph_[input].state) continue;
        const OpNumbers& writers = writers_[index_of(input)];
        const auto next = std::ranges::upper_bound(writers, op);
        if (next != writers.end() && *next < root) return true;
      }
    }
    return false;
  }

  // An op can update a state from itself only element by element.
  static bool overwrites_own_input(const Op& op) {
    const Kernel& kernel = *op.kernel();
    for (size_t at = 0; at < op.inputs.size(); ++at) {
      if (op.inputs[at] == op.outputs[0] && (at < kernel.core_inputs || kernel.inputs[at] != kernel.output))
        return true;
    }
    return false;
  }

  size_t sole_reader_region(size_t index) const {
    const Op& op = graph_.ops[index];
    if (members_[index].empty() || op.kernel() == nullptr || op.kernel()->body.empty()) return kNone;
    if (graph_[op.outputs[0]].state) return kNone;
    const OpNumbers& readers = readers_[index_of(op.outputs[0])];
    if (readers.empty() || writers_[index_of(op.outputs[0])].size() > 1) return kNone;
    const size_t root = root_[readers[0]];
    return std::ranges::all_of(readers, [&](size_t reader) { return root_[reader] == root; }) ? root : kNone;
  }

  bool any_member(size_t root, bool (*holds)(const Kernel&)) const {
    return std::ranges::any_of(members_[root], [&](size_t member) { return holds(*graph_.ops[member].kernel()); });
  }

  // Whether a reader takes each element of the tensor at its own index, or with `by_rows` for its own row.
  bool reads_in_step(const Op& reader, TensorId tensor, bool by_rows) const {
    const Kernel* kernel = reader.kernel();
    if (kernel == nullptr || kernel->body.empty()) return false;
    const Shape& shape = graph_[tensor].shape;
    Shape domain = kernel->parallel_extents();
    if (by_rows && shape.back() == 1) domain.back() = 1;
    if (domain != shape) return false;
    const Access identity = access_of(graph_[tensor].format, View::dense(shape));
    for (size_t at = 0; at < reader.inputs.size(); ++at) {
      if (reader.inputs[at] == tensor && (at < kernel->core_inputs || kernel->inputs[at] != identity)) return false;
    }
    return true;
  }

  // The length of the rows that a region works on.
  int64_t row_length(size_t root) const {
    int64_t length = 1;
    for (size_t member : members_[root]) length = std::max(length, graph_.ops[member].kernel()->extents.back());
    return length;
  }

  bool can_join(size_t index, size_t root, bool with_rows) const {
    const TensorId tensor = graph_.ops[index].outputs[0];
    const auto has_core = [](const Kernel& kernel) { return kernel.core != Core::None; };
    const auto folds_rows = [](const Kernel& kernel) { return kernel.folds_rows(); };
    if (!std::ranges::all_of(readers_[index_of(tensor)],
                             [&](size_t reader) { return reads_in_step(graph_.ops[reader], tensor, with_rows); })) {
      return false;
    }
    if (!with_rows) {
      return !any_member(index, folds_rows) && !any_member(root, folds_rows) &&
             !(any_member(root, has_core) && follows_core_[index]);
    }
    if (any_member(index, has_core) || any_member(root, has_core)) return false;
    const int64_t own = row_length(index);
    const int64_t other = row_length(root);
    return own == other || own == 1 || other == 1;
  }

  const OpGraph& graph_;
  const ComputeLibrary& library_;
  std::vector<OpNumbers> readers_;
  std::vector<OpNumbers> writers_;
  std::vector<size_t> root_;
  std::vector<OpNumbers> members_;
  std::vector<bool> follows_core_;
};

void note_formats(const OpGraph& graph, const Op& op, Format precision, Layer& layer) {
  if (op.macs == 0) return;
  const Kernel& kernel = *op.kernel();
  const Format second = kernel.inputs[1].format;
  const Format format = kernel.core == Core::Mac ? mac_format(kernel.inputs[0].format, second) : precision;
  if (layer.precision && size_bytes(*layer.precision) <= size_bytes(format)) return;
  layer.precision = format == Format::U8 ? Format::I8 : format;
  if (graph[op.inputs[1]].constant) layer.weights = kernel.unpacks() ? kernel.codes : second;
}

std::vector<std::string> sources_of(const LoweredGraph& lowered, const OpNumbers& members) {
  std::vector<std::string> names;
  for (size_t member : members) {
    for (const std::string& name : lowered.source_layers[member]) {
      if (std::ranges::find(names, name) == names.end()) names.push_back(name);
    }
  }
  return names;
}

Layer layer_of(const LoweredGraph& lowered, const OpNumbers& members, const std::vector<std::string>& names) {
  std::string kind = "copy";
  for (size_t member : members) {
    const std::string& own = lowered.graph.layers[lowered.graph.ops[member].layer].kind;
    if (kind == "copy" || (kind == "vector" && own != "copy")) kind = own;
  }
  return {names.size() == 1 ? names[0] : fmt::format("fused({})", fmt::join(names, "+")), kind};
}

// Most tensors are now inside a kernel.
void drop_unused_tensors(OpGraph& graph) {
  std::vector<TensorId*> uses;
  for (Op& op : graph.ops) {
    for (size_t at = 0; at < op.operands(); ++at) uses.push_back(&op.operand(at));
  }
  for (auto* ports : {&graph.inputs, &graph.outputs}) {
    for (OpGraph::Port& port : *ports) uses.push_back(&port.tensor);
  }
  std::vector<bool> is_used(graph.tensors.size());
  for (const TensorId* use : uses) is_used[index_of(*use)] = true;
  TensorList numbers(is_used.size());
  std::vector<DenseTensor> all = std::exchange(graph.tensors, {});
  for (size_t at = 0; at < all.size(); ++at) {
    if (is_used[at] || all[at].state) numbers[at] = graph.add(std::move(all[at]));
  }
  for (TensorId* use : uses) *use = numbers[index_of(*use)];
}

}  // namespace

OpGraph fuse(Graph graph, Format precision, const ComputeLibrary& library, bool merge, const PreciseValues& precise) {
  LoweredGraph lowered =
      lower(spell_out_wide_attention(std::move(graph), precision, library), precision, precise, library);
  Regions regions(lowered.graph, library);
  if (merge) {
    regions.grow(false);
    regions.grow(true);
  }
  OpGraph fused{
      .tensors = std::move(lowered.graph.tensors), .inputs = lowered.graph.inputs, .outputs = lowered.graph.outputs};
  std::map<std::string, int32_t> layer_numbers;
  std::vector<std::vector<std::string>> sources;
  for (size_t index = 0; index < lowered.graph.ops.size(); ++index) {
    const OpNumbers& members = regions.members(index);
    if (members.empty()) continue;
    const Op& last = lowered.graph.ops[index];
    Op op = last.kernel() == nullptr || last.kernel()->body.empty() ? last : merge_ops(lowered.graph.ops, members);
    std::vector<std::string> names = sources_of(lowered, members);
    Layer layer = layer_of(lowered, members, names);

    const auto [entry, is_new] = layer_numbers.try_emplace(layer.name, static_cast<int32_t>(fused.layers.size()));
    if (is_new) {
      fused.layers.push_back(std::move(layer));
      sources.push_back(std::move(names));
    }
    op.layer = entry->second;
    note_formats(fused, op, precision, fused.layers[op.layer]);
    fused.ops.push_back(std::move(op));
  }
  drop_unused_tensors(fused);
  if (merge) fused = forward_copies(std::move(fused));
  fused = widen_narrow_sums(order_depth_first(std::move(fused)), library.target());
  if (merge) fused = move_channel_scales(std::move(fused));
  if (merge && library.target().chiplets > 1) fused = match_copy_axes(std::move(fused));
  fused.sources = std::move(sources);
  for (size_t at = 0; at < fused.tensors.size(); ++at) fused.tensors[at].origin = static_cast<int32_t>(at);
  return fused;
}

}  // namespace tilecast
