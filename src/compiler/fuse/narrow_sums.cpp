#include "compiler/fuse/narrow_sums.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/ir/reduction.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

// Loads take about as long as the sums, so only a clear gain in the sums is one.
constexpr double kWorthNarrowing = 0.75;

// How many pixels to take as one row, if any number gains.
std::optional<int64_t> pixels_per_row(const Kernel& kernel, const Target& target) {
  const std::vector<Dim>& dims = kernel.inputs[0].dims;
  const int64_t results = element_count(kernel.parallel_extents());
  if (dims.size() < 2 || results == 0) return std::nullopt;
  const int64_t channels = kernel.extents[kernel.parallel_axes - 1];
  const int64_t pixels = element_count(kernel.extents) / results;
  const Dim& along = dims[dims.size() - 2];
  if (dims.back() != Dim{.size = channels, .stride = 1, .axis = kernel.parallel_axes - 1} ||
      along != Dim{.size = pixels, .stride = channels, .axis = along.axis} || along.axis < kernel.parallel_axes) {
    return std::nullopt;
  }
  const int64_t images = results / channels;
  const auto time_ns = [&](int64_t rows, int64_t width) {
    const int64_t share = ceil_div(width, std::max<int64_t>(target.engines() / images, 1));
    return startup_ns(target, CommandKind::Engines) +
           vector_ns(target, rows * ceil_div(images, target.engines()), share, kernel.fold, false, true);
  };
  std::optional<int64_t> best;
  double best_ns = kWorthNarrowing * time_ns(pixels, channels);
  for (int64_t count = 2; count * count <= pixels; ++count) {
    if (pixels % count != 0) continue;
    const double tried_ns = time_ns(pixels / count, count * channels) + time_ns(count, channels);
    if (tried_ns >= best_ns) continue;
    best = count;
    best_ns = tried_ns;
  }
  return best;
}

// Returns the first of the two, and makes `op` the second.
std::optional<Op> widened(Op& op, OpGraph& graph, const Target& target) {
  const Kernel* kernel = op.kernel();
  if (kernel == nullptr || kernel->core != Core::Reduce || kernel->core_inputs != 1 || kernel->varies_rows ||
      kernel->accumulator != Format::F32 || kernel->inputs[0].preloaded) {
    return std::nullopt;
  }
  Op first = op;
  Kernel& wide = *first.kernel() = coalesced(*kernel);
  if (wide.parallel_extents() != kernel->parallel_extents()) return std::nullopt;
  const std::optional<int64_t> count = pixels_per_row(wide, target);
  if (!count) return std::nullopt;

  Shape shape = wide.parallel_extents();
  const int64_t channels = shape.back();
  const int channel_axis = wide.parallel_axes - 1;
  std::vector<Dim>& dims = wide.inputs[0].dims;
  Dim& along = dims[dims.size() - 2];
  along.size = wide.extents[along.axis] /= *count;
  along.stride = dims.back().size = wide.extents[channel_axis] = shape.back() = *count * channels;
  const TensorId partial = graph.add({Format::F32, shape});
  Access read = partial_access(wide, shape);
  first = writing_partial(std::move(first), partial, read);

  Kernel& second = *op.kernel();
  second.extents.resize(second.parallel_axes);
  second.extents.push_back(*count);
  read.dims.back() = {.size = *count, .stride = channels, .axis = second.parallel_axes};
  read.dims.push_back({.size = channels, .stride = 1, .axis = channel_axis});
  second.inputs[0] = std::move(read);
  op.inputs[0] = partial;
  return first;
}

}  // namespace

OpGraph widen_narrow_sums(OpGraph graph, const Target& target) {
  for (Op& op : std::exchange(graph.ops, {})) {
    if (std::optional<Op> first = widened(op, graph, target)) graph.ops.push_back(std::move(*first));
    graph.ops.push_back(std::move(op));
  }
  return graph;
}

}  // namespace tilecast
