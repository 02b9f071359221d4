#include "compiler/flow/work.h"

#include <algorithm>
#include <cmath>

#include "graph/queries.h"
#include "isa/cost.h"

namespace tilecast {

NodeWork work_of(const Graph& graph, const Node& node, double share) {
  using namespace primitive;
  const auto shape = [&](size_t input) -> const Shape& { return graph[node.inputs[input]].type.shape; };
  const auto elements = [&](size_t input) { return real(element_count(shape(input))); };
  const double results = share * real(element_count(node.type.shape));
  if (results == 0 || is_view(node) || is_any_of<Input, Literal, State, Update, Scatter, Unpack>(node)) return {};
  if (is_any_of<MatMul>(node)) return {results * real(shape(0).back()), elements(1)};
  if (is_any_of<Conv>(node)) return {results * elements(1) / real(shape(1).back()), elements(1)};
  if (const auto* grouped = as<GroupedMatMul>(node)) {
    const double experts = real(shape(1).front());
    const double rows = share * real(shape(0).front());
    const double passed_over = std::pow(1 - real(grouped->picks) / experts, rows / real(grouped->picks));
    return {rows * elements(1) / experts, elements(1) * (1 - passed_over)};
  }
  if (is_any_of<Attention>(node)) {
    const double keys = real(shape(1)[shape(1).size() - 2]);
    return {(share * elements(0) + results) * keys};
  }
  if (const auto* paged = as<PagedAttention>(node)) {
    const double rows = share * elements(PagedAttention::Tables) * real(paged->block_rows);
    const Shape& queries = shape(PagedAttention::Queries);
    const double row_elements = real(queries[2] * (queries.back() + shape(PagedAttention::Values).back()));
    return {rows * row_elements * real(queries[1] * queries[3]), rows * row_elements};
  }
  return {.vector_elements = is_any_of<Reduce, Pool>(node) ? share * elements(0) : results};
}

double rough_ns(const NodeWork& work, const Target& target, double element_bytes) {
  const double engines = real(target.chiplets * target.engines());
  const double macs_ns = work.macs / (engines * peak_macs_per_ns(target, target.float16) * target.engine.mac_sustained);
  const double dram_ns = link_ns(target, LinkKind::Dram, work.read_elements * element_bytes / real(target.chiplets));
  return std::max(macs_ns, dram_ns) +
         cycles_ns(target, work.vector_elements / (engines * real(target.engine.vector_lanes)));
}

}  // namespace tilecast
