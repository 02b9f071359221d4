#include "compiler/partition/paged_attention.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/reduction.h"

namespace tilecast {
namespace {

using namespace attention;
using Paged = primitive::PagedAttention;

Op over_pooled_keys(const OpGraph& graph, const Op& op) {
  const Kernel& whole = *op.kernel();
  Op pooled{.work = whole, .outputs = op.outputs, .layer = op.layer};
  Kernel& kernel = *pooled.kernel();
  kernel.inputs.clear();
  Access tables = whole.inputs[Paged::Tables];
  const auto blocks = std::ranges::find(tables.dims, kNoAxis, &Dim::axis);
  const int64_t keys = kernel.extents[kKeys] =
      (blocks == tables.dims.end() ? 1 : blocks->size) * kernel.paging->block_rows;
  if (blocks != tables.dims.end()) tables.dims.erase(blocks);

  const auto add = [&](size_t input, Access access) {
    access.preloaded = false;
    pooled.inputs.push_back(op.inputs[input]);
    kernel.inputs.push_back(std::move(access));
  };
  const auto add_pool = [&](size_t input) {
    const Shape& shape = graph[op.inputs[input]].shape;
    const int64_t row = element_count(shape) / shape[0];
    Access access = whole.inputs[input];
    std::erase_if(access.dims, [](const Dim& dim) { return dim.axis == kNoAxis; });
    access.dims.insert(access.dims.begin(), {{kernel.extents[kSequences], keys * row, kSequences}, {keys, row, kKeys}});
    add(input, std::move(access));
  };
  add(Paged::Queries, whole.inputs[Paged::Queries]);
  add_pool(Paged::KeyPool);
  add_pool(Paged::ValuePool);
  const size_t count = op.inputs.size();
  if (Paged::has_pool_bias(count)) {
    Access bias = whole.inputs[Paged::Optional];
    for (Dim& dim : bias.dims) {
      if (dim.axis == kNoAxis) dim.axis = kKeys;
    }
    add(Paged::Optional, std::move(bias));
  }
  if (Paged::has_factors(count)) {
    add_pool(count - 2);
    add_pool(count - 1);
  }
  kernel.core_inputs = kernel.inputs.size();
  add(Paged::Tables, std::move(tables));
  add(Paged::Lengths, whole.inputs[Paged::Lengths]);
  // A shard that only repeats another's work has no useful MACs.
  pooled.macs = op.macs > 0 ? kernel.macs() : 0;
  return resuming_from(std::move(pooled), op.outputs[0], whole.output);
}

}  // namespace

Kernel over_new_keys(Kernel whole) {
  whole.paging.reset();
  whole.inputs.resize(whole.core_inputs);
  return whole;
}

OpGraph expand_paged_attention(OpGraph graph) {
  for (Op& op : std::exchange(graph.ops, {})) {
    if (op.kernel() == nullptr || !op.kernel()->paging) {
      graph.ops.push_back(std::move(op));
      continue;
    }
    Op& fresh = graph.ops.emplace_back(op);
    fresh.work = over_new_keys(*op.kernel());
    fresh.inputs.resize(op.kernel()->core_inputs);
    graph.ops.push_back(over_pooled_keys(graph, op));
  }
  return graph;
}

}  // namespace tilecast
