// The new keys come first, from SRAM, and start the running softmax. The cached ones follow, as many as the length
// says, and perhaps none. They do not wait for this call's rows, so they can be fetched as early as weights.
#include "compiler/partition/caches.h"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "compiler/ir/reduction.h"

namespace tilecast {
namespace {

using namespace attention;

class CacheExpander {
 public:
  CacheExpander(OpGraph& graph, const Op& op)
      : graph_(graph),
        op_(op),
        kernel_(*op.kernel()),
        use_(kernel_.cache.value()),
        chiplet_(graph[op.outputs[0]].chiplet),
        carry_shape_(partial_shape(kernel_, kernel_.parallel_extents())),
        carry_access_(partial_access(kernel_, carry_shape_)),
        carry_(graph.add({Format::F32, carry_shape_, chiplet_})),
        keys_(cache_for(kKey)),
        values_(cache_for(kValue)) {}

  void expand() {
    Op fresh = writing_partial(op_, carry_, carry_access_);
    fresh.kernel()->cache.reset();
    graph_.ops.push_back(fresh);
    graph_.ops.push_back(over_cache(std::move(fresh)));
    graph_.ops.push_back(normalised());
    graph_.ops.push_back(appended(kKey, kKeyWidth, keys_));
    graph_.ops.push_back(appended(kValue, kValueWidth, values_));
  }

 private:
  // The spare row at the end takes padding tokens.
  TensorId cache_for(Input input) {
    return graph_.add({.format = kernel_.inputs[input].format,
                       .shape = {use_.capacity + 1, kernel_.extents[kHeads],
                                 kernel_.extents[input == kKey ? kKeyWidth : kValueWidth]},
                       .chiplet = chiplet_,
                       .state = std::make_shared<primitive::State>(
                           primitive::State{fmt::format("{} {}", input == kKey ? "keys" : "values", use_.cache)})});
  }

  Op over_cache(Op op) const {
    Kernel& kernel = *op.kernel();
    kernel.extents[kKeys] = use_.capacity;
    kernel.inputs.resize(1);
    op.inputs.resize(1);
    const auto add = [&](TensorId tensor, const Access& access) {
      op.inputs.push_back(tensor);
      kernel.inputs.push_back(restricted(access, Box::whole(kernel.extents)));
    };
    add(keys_, access_of(graph_[keys_].format, View::dense(graph_[keys_].shape),
                         std::array<int, 3>{kKeys, kHeads, kKeyWidth}));
    add(values_, access_of(graph_[values_].format, View::dense(graph_[values_].shape),
                           std::array<int, 3>{kKeys, kHeads, kValueWidth}));
    if (op_.inputs.size() > kPastBias) {
      Access bias = kernel_.inputs[kPastBias];
      for (Dim& dim : bias.dims) {
        if (dim.axis == kNoAxis) dim.axis = kKeys;
      }
      add(op_.inputs[kPastBias], bias);
    }
    kernel.core_inputs = kernel.inputs.size();
    kernel.first_key = 0;
    add(op_.inputs[kLength], kernel_.inputs[kLength]);
    op.macs = kernel.macs();
    return resuming_from(std::move(op), carry_, carry_access_);
  }

  Op normalised() const {
    Kernel kernel{
        .extents = kernel_.parallel_extents(), .parallel_axes = kernel_.parallel_axes, .output = kernel_.output};
    View results = View::dense(carry_shape_);
    results.shape = kernel.extents;
    View sums = results;
    sums.offset = carry_shape_.back() - 1;
    sums.strides.back() = 0;
    kernel.inputs = {access_of(Format::F32, results), access_of(Format::F32, sums)};
    kernel.body = {{Arithmetic::Div, Format::F32, {Term::input(0), Term::input(1)}}};
    return {std::move(kernel), {carry_, carry_}, op_.outputs, op_.layer};
  }

  Op appended(Input input, CachedAxis width, TensorId cache) const {
    const Shape& shape = graph_[cache].shape;
    Kernel kernel{.extents = {kernel_.extents[kKeys], shape[1], shape[2]},
                  .parallel_axes = 3,
                  .core = Core::Scatter,
                  .core_inputs = 2};
    kernel.inputs = {kernel_.inputs[input], kernel_.inputs[kSlots]};
    kernel.inputs[0].preloaded = false;
    for (Dim& dim : kernel.inputs[0].dims) dim.axis = dim.axis == kKeys ? 0 : dim.axis == width ? 2 : 1;
    kernel.inputs[1].dims[0].axis = 0;
    kernel.output = access_of(graph_[cache].format, View::dense(shape));
    kernel.output.dims[0].axis = kNoAxis;
    return {std::move(kernel), {op_.inputs[input], op_.inputs[kSlots]}, {cache}, op_.layer};
  }

  OpGraph& graph_;
  const Op& op_;
  const Kernel& kernel_;
  CacheUse use_;
  int32_t chiplet_;
  Shape carry_shape_;
  Access carry_access_;
  TensorId carry_;
  TensorId keys_;
  TensorId values_;
};

}  // namespace

OpGraph expand_caches(OpGraph graph) {
  for (Op& op : std::exchange(graph.ops, {})) {
    if (op.kernel() != nullptr && op.kernel()->cache) {
      CacheExpander(graph, op).expand();
    } else {
      graph.ops.push_back(std::move(op));
    }
  }
  return graph;
}

}  // namespace tilecast
