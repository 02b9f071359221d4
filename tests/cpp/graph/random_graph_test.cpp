#include "random_graph.h"

#include <gtest/gtest.h>

#include <set>

#include "graph/queries.h"
#include "random_module.h"

namespace tilecast {
namespace {

TEST(RandomGraph, IsValidTameAndCoversEverything) {
  std::set<size_t> primitives;
  std::set<Arithmetic> operations;
  for (uint64_t seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    const Graph graph = random_graph(seed);
    verify(graph);
    for (const Node& node : graph.nodes) {
      primitives.insert(node.primitive.index());
      if (const auto* elementwise = std::get_if<primitive::Elementwise>(&node.primitive))
        operations.insert(elementwise->op);
    }
    for (const Tensor& output : interpret(graph, random_inputs(graph, seed))) {
      if (!is_float(output.type.format)) continue;
      for (const double value : output.floats()) ASSERT_LT(std::abs(value), 100);
    }
  }
  for (uint64_t seed = 0; seed < 20; ++seed) {
    for (const Module::Entry& entry : random_module(seed).entries) {
      verify(entry.graph);
      for (const Node& node : entry.graph.nodes) primitives.insert(node.primitive.index());
    }
  }
  // Attention over a cache, experts and four-bit weights have tests of their own.
  constexpr size_t kTestedElsewhere = 3;
  EXPECT_EQ(primitives.size(), std::variant_size_v<Primitive> - kTestedElsewhere);
  EXPECT_EQ(operations.size(), kArithmetic.size());
}

TEST(RandomGraph, DependsOnlyOnItsSeed) {
  EXPECT_EQ(to_text(random_graph(1)), to_text(random_graph(1)));
  EXPECT_NE(to_text(random_graph(1)), to_text(random_graph(2)));
}

}  // namespace
}  // namespace tilecast
