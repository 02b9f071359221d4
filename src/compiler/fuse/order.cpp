#include "compiler/fuse/order.h"

#include <algorithm>
#include <utility>

namespace tilecast {

OpGraph order_depth_first(OpGraph graph) {
  // Tensors stand between ops as nodes of their own, so that many writers and many readers do not multiply.
  const size_t ops = graph.ops.size();
  std::vector<std::vector<size_t>> before(ops + graph.tensors.size());
  std::vector<size_t> depth(before.size(), 0);
  for (size_t index = 0; index < ops; ++index) {
    for (TensorId input : graph.ops[index].inputs) {
      before[index].push_back(ops + index_of(input));
      depth[index] = std::max(depth[index], depth[ops + index_of(input)] + 1);
    }
    std::ranges::stable_sort(before[index], std::greater<>(), [&](size_t node) { return depth[node]; });
    for (TensorId output : graph.ops[index].outputs) {
      before[ops + index_of(output)].push_back(index);
      depth[ops + index_of(output)] = std::max(depth[ops + index_of(output)], depth[index]);
    }
  }
  std::vector<size_t> order;
  std::vector<bool> is_seen(before.size());
  for (const OpGraph::Port& output : graph.outputs) {
    std::vector<std::pair<size_t, size_t>> stack = {{ops + index_of(output.tensor), 0}};
    while (!stack.empty()) {
      auto& [node, visited] = stack.back();
      if (visited == before[node].size()) {
        if (node < ops) order.push_back(node);
        stack.pop_back();
      } else if (const size_t next = before[node][visited++]; !is_seen[next]) {
        is_seen[next] = true;
        stack.emplace_back(next, 0);
      }
    }
  }
  std::vector<Op> unordered = std::exchange(graph.ops, {});
  for (const size_t index : order) graph.ops.push_back(std::move(unordered[index]));
  return graph;
}

}  // namespace tilecast
