#include "compiler/fuse/wide_attention.h"

#include <algorithm>
#include <limits>

#include "compiler/fuse/lower.h"
#include "graph/rewriter.h"
#include "support/error.h"

namespace tilecast {
namespace {

// Tries a kernel with these widths, a bias and a carry, which is the most that a piece can have.
bool fits(int64_t key_width, int64_t value_width, Format precision, const ComputeLibrary& library) {
  Kernel kernel{
      .extents = {2, value_width, 2, key_width}, .parallel_axes = 2, .core = Core::Attention, .core_inputs = 4};
  const auto rows = [&](Format format, int row_axis, int width_axis) {
    return access_of(format, View::dense({2, kernel.extents[width_axis]}), std::vector{row_axis, width_axis});
  };
  kernel.output = rows(Format::F32, 0, 1);
  kernel.inputs = {rows(precision, 0, 3), rows(precision, 2, 3), rows(precision, 2, 1), rows(Format::F32, 0, 2),
                   kernel.output};
  return fits_whole_rows(kernel, library);
}

Value spelt_out(Rewriter& rewriter, const Node& node, double scale) {
  using Limits = std::numeric_limits<float>;
  GraphBuilder& builder = rewriter.builder();
  const Value query = rewriter[node.inputs[0]];
  Value scores = query.with(builder.matmul(query, rewriter[node.inputs[1]].move_axis(-1, -2))) * scale;
  if (node.inputs.size() > 3) scores = scores + rewriter[node.inputs[3]];
  // The two floors make a row of minus infinities give zeros.
  const Value weights =
      (scores - scores.reduce(Arithmetic::Max, {-1}).apply(Arithmetic::Max, Limits::lowest())).apply(Arithmetic::Exp);
  const Value total = weights.reduce(Arithmetic::Add, {-1}).apply(Arithmetic::Max, 1);
  return query.with(builder.matmul(weights / total, rewriter[node.inputs[2]]));
}

}  // namespace

Graph spell_out_wide_attention(Graph graph, Format precision, const ComputeLibrary& library) {
  const auto is_too_wide = [&](const Node& node) {
    const bool is_paged = as<primitive::PagedAttention>(node) != nullptr;
    if (!is_paged && as<primitive::Attention>(node) == nullptr) return false;
    const int64_t key_width = graph[node.inputs[0]].type.shape.back();
    if (fits(key_width, graph[node.inputs[2]].type.shape.back(), precision, library)) return false;
    if (!is_paged) return true;
    fail(ErrorKind::Capacity,
         "an attention head of width {} does not fit this target's SRAM. Raise engine.scratchpad_kib and "
         "shared_memory.size_kib",
         key_width);
  };
  if (std::ranges::none_of(graph.nodes, is_too_wide)) return graph;
  return Rewriter::run(graph, [&](Rewriter& rewriter, ValueId value) -> std::optional<Value> {
    if (!is_too_wide(graph[value])) return std::nullopt;
    return spelt_out(rewriter, graph[value], as<primitive::Attention>(graph[value])->scale);
  });
}

}  // namespace tilecast
