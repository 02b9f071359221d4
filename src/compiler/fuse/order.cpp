#include "compiler/fuse/order.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace tilecast {
namespace {

// Its nodes are the ops and then the tensors, which stand between ops so that many writers and many readers do not
// multiply. Each write of a state makes a new node for it.
class Precedence {
 public:
  explicit Precedence(const OpGraph& graph)
      : ops_(graph.ops.size()), before_(ops_ + graph.tensors.size()), latest_(graph.tensors.size()) {
    std::iota(latest_.begin(), latest_.end(), ops_);
    std::vector<size_t> depth(before_.size());
    std::vector<OpNumbers> readers(graph.tensors.size());  // of a state since it was last written
    for (size_t index = 0; index < ops_; ++index) {
      for (const TensorId input : graph.ops[index].inputs) {
        before_[index].push_back(node_of(input));
        depth[index] = std::max(depth[index], depth[node_of(input)] + 1);
        if (graph[input].state) readers[index_of(input)].push_back(index);
      }
      std::ranges::stable_sort(before_[index], std::greater<>(), [&](size_t node) { return depth[node]; });
      for (const TensorId output : graph.ops[index].outputs) {
        if (graph[output].state) {
          before_[index].push_back(std::exchange(latest_[index_of(output)], before_.size()));
          for (const size_t reader : std::exchange(readers[index_of(output)], {})) before_[index].push_back(reader);
          before_.emplace_back();
          depth.push_back(0);
        }
        before_[node_of(output)].push_back(index);
        depth[node_of(output)] = std::max(depth[node_of(output)], depth[index]);
      }
    }
    place_.resize(before_.size(), kUnseen);
  }

  size_t node_of(TensorId tensor) const { return latest_[index_of(tensor)]; }

  // Adds the ops that a node needs and that have no place yet: at the end, or straight after the last that has one.
  void add(size_t root, bool is_early) {
    std::vector<size_t> found;
    size_t earliest = 0;
    std::vector<std::pair<size_t, size_t>> stack = {{root, 0}};
    while (!stack.empty()) {
      auto& [node, visited] = stack.back();
      if (visited == before_[node].size()) {
        found.push_back(node);
        stack.pop_back();
      } else if (const size_t next = before_[node][visited++]; place_[next] == kUnseen) {
        place_[next] = 0;
        stack.emplace_back(next, 0);
      } else {
        earliest = std::max(earliest, place_[next]);
      }
    }
    for (const size_t node : found) {
      if (node < ops_) order_.push_back(node);
      place_[node] = is_early ? earliest : order_.size();
    }
  }

  std::vector<size_t> order() {
    std::ranges::stable_sort(order_, {}, [&](size_t op) { return place_[op]; });
    return order_;
  }

 private:
  static constexpr size_t kUnseen = SIZE_MAX;

  size_t ops_;
  std::vector<OpNumbers> before_;
  std::vector<size_t> latest_;  // by tensor
  std::vector<size_t> place_;
  std::vector<size_t> order_;
};

}  // namespace

OpGraph order_depth_first(OpGraph graph) {
  Precedence precedence(graph);
  for (const OpGraph::Port& output : graph.outputs) precedence.add(precedence.node_of(output.tensor), false);
  for (const Op& op : graph.ops) {
    const DenseTensor& written = graph[op.outputs[0]];
    if (written.state && !written.state->name.empty()) precedence.add(precedence.node_of(op.outputs[0]), true);
  }
  std::vector<Op> unordered = std::exchange(graph.ops, {});
  graph.ops.reserve(unordered.size());
  for (const size_t index : precedence.order()) graph.ops.push_back(std::move(unordered[index]));
  std::vector<bool> is_input(graph.tensors.size());
  for (const OpGraph::Port& input : graph.inputs) is_input[index_of(input.tensor)] = true;
  std::stable_partition(graph.ops.begin(), graph.ops.end(), [&](const Op& op) {
    const auto* host = std::get_if<HostOp>(&op.work);
    return host != nullptr && host->op == HostOp::kConvert && is_input[index_of(op.inputs[0])];
  });
  return graph;
}

}  // namespace tilecast
