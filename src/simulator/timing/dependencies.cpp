#include "simulator/timing/dependencies.h"

#include <numeric>

namespace tilecast::timing {
namespace {

template <typename Visit>
void for_each_edge(const Block& block, const std::vector<std::vector<int32_t>>& queues, Visit visit) {
  for (const std::vector<int32_t>& queue : queues) {
    for (size_t at = 1; at < queue.size(); ++at) visit(queue[at - 1], Dependencies::Edge{queue[at], false});
  }
  for (int32_t command = 0; command < std::ssize(block.commands); ++command) {
    for (const Wait& wait : block.commands[command].waits) {
      if (wait.count > 0) visit(queues[wait.queue][wait.count - 1], Dependencies::Edge{command, true});
    }
  }
}

}  // namespace

Dependencies::Dependencies(const Block& block)
    : first_edge_(block.commands.size() + 1), predecessor_counts_(block.commands.size()) {
  std::vector<std::vector<int32_t>> queues(block.queues.size());
  for (int32_t command = 0; command < std::ssize(block.commands); ++command) {
    queues[block.commands[command].queue].push_back(command);
  }
  for_each_edge(block, queues, [&](int32_t from, Edge edge) {
    ++first_edge_[from];
    ++predecessor_counts_[edge.to];
  });
  std::partial_sum(first_edge_.begin(), first_edge_.end(), first_edge_.begin());
  edges_.resize(first_edge_.back());
  for_each_edge(block, queues, [&](int32_t from, Edge edge) { edges_[--first_edge_[from]] = edge; });
}

std::vector<int32_t> Dependencies::order() const {
  std::vector<int32_t> unmet = predecessor_counts_;
  std::vector<int32_t> order;
  for (int32_t command = 0; command < std::ssize(unmet); ++command) {
    if (unmet[command] == 0) order.push_back(command);
  }
  for (size_t at = 0; at < order.size(); ++at) {
    for (const Edge& edge : successors(order[at])) {
      if (--unmet[edge.to] == 0) order.push_back(edge.to);
    }
  }
  return order;
}

}  // namespace tilecast::timing
