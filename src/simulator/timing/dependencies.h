// A block's waits and queue order as a graph over its commands.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "executable/executable.h"

namespace tilecast::timing {

class Dependencies {
 public:
  struct Edge {
    int32_t to = 0;
    bool is_wait = false;  // else `to` is merely next in the queue
  };

  // The block has passed check_structure.
  explicit Dependencies(const Block& block);

  std::span<const Edge> successors(int32_t command) const {
    return std::span(edges_).subspan(first_edge_[command], first_edge_[command + 1] - first_edge_[command]);
  }
  int32_t predecessor_count(int32_t command) const { return predecessor_counts_[command]; }

  // Each command after all that it depends on. Commands that a deadlock holds back are left out.
  std::vector<int32_t> order() const;

 private:
  std::vector<int32_t> first_edge_;
  std::vector<Edge> edges_;
  std::vector<int32_t> predecessor_counts_;
};

}  // namespace tilecast::timing
