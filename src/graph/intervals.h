// The least and the most that any element of a value can be, where NaN is left aside.
#pragma once

#include <limits>
#include <span>

#include "graph/graph.h"

namespace tilecast {

struct Interval {
  double least = -std::numeric_limits<double>::infinity();
  double most = std::numeric_limits<double>::infinity();
};

Interval hull(const Interval& a, const Interval& b);
Interval overlap(const Interval& a, const Interval& b);

// Of an operation's result, from those of its operands.
Interval interval_of(Arithmetic op, Format result, std::span<const Interval> operands);
// `known` has one for each earlier node.
Interval interval_of(const Graph& graph, const Node& node, std::span<const Interval> known);

}  // namespace tilecast
