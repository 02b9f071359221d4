#include "compiler/fuse/channel_scales.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

namespace tilecast {
namespace {

// Scaled weights pass through shared memory, and every engine loads them.
constexpr int64_t kLeastTensorOverWeights = 16;

// Which of its two inputs is the tensor, if the op does nothing but multiply each of its channels by a number.
std::optional<size_t> scaled_input(const OpGraph& graph, const Op& op) {
  const Kernel* kernel = op.kernel();
  if (kernel == nullptr || kernel->core != Core::None || kernel->inputs.size() != 2 || kernel->body.size() != 1 ||
      kernel->body[0].op != Arithmetic::Mul || kernel->body[0].folds_rows || kernel->varies_rows ||
      !std::ranges::is_permutation(kernel->body[0].sources, std::vector{Term::input(0), Term::input(1)})) {
    return std::nullopt;
  }
  const DenseTensor& result = graph[op.outputs[0]];
  if (!is_float(result.format) || result.state || kernel->output != access_of(result.format, View::dense(result.shape)))
    return std::nullopt;
  for (size_t at = 0; at < 2; ++at) {
    const std::vector<Dim>& scales = kernel->inputs[1 - at].dims;
    const DenseTensor& tensor = graph[op.inputs[at]];
    if (kernel->inputs[at] == kernel->output && !tensor.state && scales.size() == 1 &&
        scales[0] == Dim{.size = result.shape.back(), .stride = scales[0].stride, .axis = kernel->rank() - 1}) {
      return at;
    }
  }
  return std::nullopt;
}

// The stride of the product's weights along the channels of its first input, if it sums over just those channels.
std::optional<int64_t> channel_stride(const OpGraph& graph, const Op& product, TensorId scaled) {
  const Kernel* kernel = product.kernel();
  if (kernel == nullptr || kernel->core != Core::Mac || kernel->unpacks() || kernel->routing ||
      product.inputs[0] != scaled || std::ranges::count(product.inputs, scaled) > 1) {
    return std::nullopt;
  }
  const Access& first = kernel->inputs[0];
  const Access& weights = kernel->inputs[1];
  const int64_t channels = graph[scaled].shape.back();
  const int64_t bytes = graph[product.inputs[1]].bytes();
  const auto skips_pixels = [&](const Dim& dim) { return dim.stride % channels == 0; };
  if (first.dims.empty() || first.dims.back() != Dim{.size = channels, .stride = 1, .axis = kernel->rank() - 1} ||
      first.offset % channels != 0 || !std::all_of(first.dims.begin(), first.dims.end() - 1, skips_pixels) ||
      first.fill != 0 || !weights.preloaded || weights.format != first.format ||
      weights.patch_bytes(kernel->extents) != bytes || bytes * kLeastTensorOverWeights > graph[scaled].bytes()) {
    return std::nullopt;
  }
  const auto along = std::ranges::find(weights.dims, kernel->rank() - 1, &Dim::axis);
  const auto is_plain = [](const Dim& dim) { return dim.stride > 0 && dim.step == 1 && dim.tap == kNoAxis; };
  if (along == weights.dims.end() || weights.offset != 0 || !std::ranges::all_of(weights.dims, is_plain))
    return std::nullopt;
  return along->stride;
}

void move_to_weights(OpGraph& graph, Op& scaling, size_t tensor_at, Op& product, int64_t stride) {
  const TensorId weights = product.inputs[1];
  const Format format = graph[weights].format;
  const int64_t channels = scaling.kernel()->extents.back();
  const Shape shape = {element_count(graph[weights].shape) / channels / stride, channels, stride};
  Kernel& kernel = *scaling.kernel();
  kernel.extents = shape;
  kernel.parallel_axes = kernel.rank();
  kernel.inputs[1 - tensor_at].dims[0].axis = 1;
  kernel.output = kernel.inputs[tensor_at] = access_of(format, View::dense(shape));
  kernel.inputs[tensor_at].preloaded = true;
  product.inputs[0] = std::exchange(scaling.inputs[tensor_at], weights);
  product.inputs[1] = scaling.outputs[0] = graph.add({format, shape});
  product.kernel()->inputs[1].preloaded = false;
}

}  // namespace

OpGraph move_channel_scales(OpGraph graph) {
  std::vector<int32_t> users(graph.tensors.size());
  std::vector<size_t> last_user(graph.tensors.size());
  for (size_t index = 0; index < graph.ops.size(); ++index) {
    const Op& op = graph.ops[index];
    for (size_t at = 0; at < op.operands(); ++at) {
      ++users[index_of(op.operand(at))];
      last_user[index_of(op.operand(at))] = index;
    }
  }
  for (Op& op : graph.ops) {
    const std::optional<size_t> tensor_at = scaled_input(graph, op);
    if (!tensor_at || users[index_of(op.outputs[0])] != 2 || op.kernel()->inputs[1 - *tensor_at].preloaded) continue;
    Op& product = graph.ops[last_user[index_of(op.outputs[0])]];
    if (const std::optional<int64_t> stride = channel_stride(graph, product, op.outputs[0])) {
      move_to_weights(graph, op, *tensor_at, product, *stride);
    }
  }
  return graph;
}

}  // namespace tilecast
