// Remakes nodes on the leading parts of their tensors, given that a size which depends on data is at most some number.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "graph/value.h"

namespace tilecast {

// Constants, views and masks cost too little to keep. They are made again wherever they are read.
std::vector<bool> find_cheap(const Graph& graph);
// Whether a node's work can shrink with its result at all.
bool can_shrink(const Node& node);

class Shrinker {
 public:
  // Only `members` and cheap nodes shrink.
  Shrinker(const Graph& graph, const std::vector<bool>& cheap, const std::vector<bool>& members, ValueId size,
           int64_t most);

  // How much of its work a member keeps.
  double share(ValueId value) const;
  // Makes the members, and gives these of them whole. `outside` gives the builder's value for any other node.
  std::vector<Value> make(GraphBuilder& builder, const std::function<Value(ValueId)>& outside,
                          const ValueList& results);

 private:
  // Leading parts that fit a node's primitive.
  struct Parts {
    Shape result;
    std::vector<Shape> inputs;
  };

  Shape live(ValueId value, Shape wanted) const;
  Parts parts_for(const Node& node, const Shape& wanted) const;
  void fit_window(const Node& node, const SlidingWindow& window, const Shape& kernel, Parts& parts) const;
  void fit_product(const Node& node, Parts& parts) const;
  void fit_gather(const Node& node, int64_t axis, Parts& parts) const;
  Value read(ValueId value, const Shape& shape);
  Value remake(ValueId value, const Shape& wanted);

  const Graph& graph_;
  const std::vector<bool>& cheap_;
  const std::vector<bool>& members_;
  std::map<ValueId, std::map<int64_t, int64_t>> limits_;  // by axis
  std::vector<std::optional<Shape>> wanted_;              // by value; none if nothing reads it

  GraphBuilder* builder_ = nullptr;
  std::function<Value(ValueId)> outside_;
  std::map<std::pair<ValueId, Shape>, ValueId> made_;
};

}  // namespace tilecast
