// Branches and loops. A *body* is a graph of its own, which is built beside the graph that runs it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/value.h"

namespace tilecast {

inline constexpr int64_t kMaxFlowNesting = 32;
inline constexpr int64_t kMaxLoopTrips = 100'000;

class Body {
 public:
  // `layer` is the branch's or the loop's.
  Body(GraphBuilder& outer, const std::string& layer);

  const std::shared_ptr<GraphBuilder>& builder() const { return inner_; }
  // The body's own name for a value of the outer graph. Any other value is given back as it is.
  Value capture(const Value& x);
  // For a loop: a value that starts as one of the outer graph's, and that each trip replaces.
  // Along the axes in `room`, its size may change from trip to trip, up to those extents.
  Value carry(const Value& initial, const std::map<int64_t, int64_t>& room = {});
  // The outer values behind the body's inputs, which are named by their positions here.
  const std::vector<Value>& operands() const { return operands_; }

  friend std::vector<Value> branch(const Value& condition, Body& then, const std::vector<Value>& then_results,
                                   Body& otherwise, const std::vector<Value>& other_results);
  friend std::vector<Value> loop(Body& body, const Value& first, const Value& again, const std::vector<Value>& next,
                                 std::optional<int64_t> max_trips);

 private:
  Value add_input(const Value& operand);
  Value add_carried(const Value& initial);
  Value capture_whole(const Value& x);
  std::shared_ptr<const Graph> finish(const std::vector<Value>& results);

  std::shared_ptr<GraphBuilder> outer_;
  std::shared_ptr<GraphBuilder> inner_;
  std::vector<Value> operands_;
  std::vector<size_t> carried_;  // each value, and then its counts
  std::vector<Value> carried_values_;
  std::map<ValueId, ValueId> captured_;
};

// The results of one of two bodies, which give the same types and ranks. Where their shapes differ, a result's size
// depends on data.
std::vector<Value> branch(const Value& condition, Body& then, const std::vector<Value>& then_results, Body& otherwise,
                          const std::vector<Value>& other_results);
// Runs the body while a condition holds, and at most `max_trips` times. `first` is the condition before any trip,
// `again` is the body's, and `next` has a new value for each carried one. Returns their last values.
std::vector<Value> loop(Body& body, const Value& first, const Value& again, const std::vector<Value>& next,
                        std::optional<int64_t> max_trips);

// A constant of any graph as one of this builder's, sharing its bytes.
Value adopt(GraphBuilder& builder, const Value& constant);

}  // namespace tilecast
