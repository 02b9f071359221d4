// The reference interpreter's side of primitive::CachedAttention: the rows that outlive a call, and their use.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace tilecast {

class KeyValueCache {
 public:
  // The node's result. Then stores the new keys and values. A length or a slot out of range is an ErrorKind::Run.
  Constant attend(const Node& node, std::span<const Constant> operands);

 private:
  std::vector<double> keys_;  // [capacity + 1, H, D], zeros at first
  std::vector<double> values_;
};

}  // namespace tilecast
