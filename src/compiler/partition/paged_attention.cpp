#include "compiler/partition/paged_attention.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "compiler/ir/reduction.h"
#include "graph/elements.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

using namespace attention;
using Paged = primitive::PagedAttention;

// It is finite, so that a carry of nothing but such keys holds numbers, which then weigh nothing.
constexpr double kUnseenBias = -1e30;

// With several spans each, chiplets also share a context that is well short of the longest. Short spans cost start-ups.
int64_t span_keys(const Kernel& pooled, int32_t parts) {
  constexpr int64_t kSpansEach = 4;
  constexpr int64_t kLeastSpanBlocks = 8;
  constexpr int64_t kMostBlockRows = 128;
  const int64_t block = std::min(pooled.paging.value().block_rows, kMostBlockRows);
  const int64_t blocks = ceil_div(pooled.extents[kKeys], block * parts * kSpansEach);
  return std::min(pooled.extents[kKeys], block * std::max(blocks, kLeastSpanBlocks));
}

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

double typical_pooled_ns(const OpGraph& graph, const Op& shard, int32_t parts, ComputeLibrary& library) {
  const Kernel whole = *over_pooled_keys(graph, shard).kernel();
  const int64_t keys = ceil_div(whole.extents[kKeys], 2);
  const int64_t span = span_keys(whole, parts);
  Box box = Box::whole(whole.extents);
  box.extents[kKeys] = std::min(keys, ceil_div(keys, span * parts) * span);
  const Kernel kernel = restricted(whole, box);
  int64_t bytes = 0;
  for (size_t at = 0; at < kernel.core_inputs; ++at) {
    if (kernel.reads_pool(at)) bytes += kernel.inputs[at].patch_bytes(kernel.extents);
  }
  return std::max(library.spread(kernel).time_ns, link_ns(library.target(), LinkKind::Dram, real(bytes)));
}

OpGraph expand_paged_attention(OpGraph graph, const ContextParts& parts) {
  const Constant unseen = store(Format::F32, {1}, std::span(&kUnseenBias, 1));
  for (Op& op : std::exchange(graph.ops, {})) {
    if (op.kernel() == nullptr || !op.kernel()->paging) {
      graph.ops.push_back(std::move(op));
      continue;
    }
    const ContextPart part = parts.contains(op.outputs[0]) ? parts.at(op.outputs[0]) : ContextPart{};
    Op& fresh = graph.ops.emplace_back(op);
    fresh.work = over_new_keys(*op.kernel());
    fresh.inputs.resize(op.kernel()->core_inputs);
    // The new keys count once, in the first part's carry.
    if (part.number > 0) {
      fresh.inputs[kBias] = graph.add({Format::F32, {1}, graph[op.outputs[0]].chiplet, unseen});
      fresh.kernel()->inputs[kBias] = {.format = Format::F32, .preloaded = true};
    }
    Op pooled = over_pooled_keys(graph, op);
    if (part.parts == 1) {
      graph.ops.push_back(std::move(pooled));
      continue;
    }
    Shape span = pooled.kernel()->extents;
    span[kKeys] = span_keys(*pooled.kernel(), part.parts);
    const std::vector<Box> spans = cover(pooled.kernel()->extents, span);
    for (int64_t at = part.number; at < std::ssize(spans); at += part.parts) {
      graph.ops.push_back(restricted(pooled, spans[at]));
    }
  }
  return graph;
}

}  // namespace tilecast
