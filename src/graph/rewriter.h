// What passes over a graph share. A pass looks for patterns in the old graph, and builds a new one node by node.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "graph/queries.h"
#include "graph/value.h"

namespace tilecast {

// Inputs stay, even if nothing reads them.
Graph remove_dead_nodes(Graph graph);

class Rewriter {
 public:
  // Gives the new value for an old one, or nothing to have its node copied. Either way it keeps the node's layers.
  using Rule = std::function<std::optional<Value>(Rewriter&, ValueId)>;
  static Graph run(const Graph& graph, const Rule& rule);
  // The new graph is begun only when the rule first asks for its builder or for a value. Nothing, if it never does.
  static std::optional<Graph> run_if_needed(const Graph& graph, const Rule& rule);

  const Graph& old() const { return old_; }
  GraphBuilder& builder();
  // The new value for an old one that has been passed.
  Value operator[](ValueId old_value) { return {builder(), id_for(old_value)}; }
  // Its number and its node, without beginning the new graph.
  ValueId id_for(ValueId old_value) const { return builder_ ? mapped_[index_of(old_value)] : old_value; }
  const Node& node_for(ValueId old_value) const { return (builder_ ? builder_->graph() : old_)[id_for(old_value)]; }
  Value copy(ValueId old_value);
  // Nodes made from now on stand for the layers of all these old values.
  void stand_for(std::span<const ValueId> old_values);

 private:
  explicit Rewriter(const Graph& graph) : old_(graph) {}
  std::optional<Graph> apply(const Rule& rule);
  void map(size_t at, const std::optional<Value>& replacement);

  const Graph& old_;
  size_t passed_ = 0;
  std::shared_ptr<GraphBuilder> builder_;  // a user's rule may keep its values
  ValueList mapped_;
};

// The number in every element of a Literal.
std::optional<double> uniform_value(const Node& node);

// A node of two operands, of which one is a uniform Literal.
struct WithNumber {
  ValueId operand;
  double number;
};
std::optional<WithNumber> match_with_number(const Graph& graph, ValueId value, Arithmetic commutative_op);

// The value before it was broadcast, with its rank kept.
Value unbroadcast(const Value& value);

}  // namespace tilecast
