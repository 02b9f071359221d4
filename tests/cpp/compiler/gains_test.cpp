// Each optimisation, against the same model compiled without it.
#include <gtest/gtest.h>

#include "compiled.h"
#include "model_builder.h"
#include "random_graph.h"

namespace tilecast {
namespace {

struct Comparison {
  Summary with;
  Summary without;
};

Comparison compare(const Graph& graph, const Target& target, bool Optimisations::*optimisation) {
  CompileOptions off;
  off.optimisations.*optimisation = false;
  const Compiled with = compiled(graph, target);
  const Compiled without = compiled(graph, target, off);
  const std::vector<Tensor> inputs = random_inputs(graph, 1);
  EXPECT_LT(relative_error(run(with, inputs)[0], run(without, inputs)[0]), 1e-2);
  return {summary_of(with), summary_of(without)};
}

double engine_commands(const Summary& summary) { return summary.commands.at("Neural Engine Clusters"); }

// Four layers with about as much vector work as tensor work.
Graph gated_layers() {
  ModelBuilder model;
  Value x = model.input({4096, 64});
  for (int layer = 0; layer < 4; ++layer) {
    const Value y = model.matmul(x, model.weights({64, 64})) + model.weights({1, 64});
    x = y * y.apply(Arithmetic::Sigmoid) + x;
  }
  return model.finish(x);
}

TEST(Gains, FusionLeavesOneCommandPerLayer) {
  const auto [with, without] = compare(gated_layers(), load_target("atom"), &Optimisations::fusion);
  EXPECT_EQ(engine_commands(with), 4);
  EXPECT_EQ(engine_commands(without), 20);
  EXPECT_LT(with.split.compute_us, 0.6 * without.split.compute_us);
}

TEST(Gains, ANormAndASoftmaxAreOneCommandEach) {
  ModelBuilder model;
  const Value x = model.input({256, 768});
  const Value centred = x - x.reduce(Arithmetic::Add, {1}) / 768;
  const Value normed =
      centred / ((centred * centred).reduce(Arithmetic::Add, {1}) / 768 + 1e-5).apply(Arithmetic::Sqrt);
  const Value scores = model.matmul(normed, model.weights({768, 64}));
  const Value powers = (scores - scores.reduce(Arithmetic::Max, {1})).apply(Arithmetic::Exp);
  const Graph graph = model.finish(powers / powers.reduce(Arithmetic::Add, {1}));
  EXPECT_EQ(engine_commands(summary_of(compiled(graph, load_target("atom")))), 3);
}

TEST(Gains, TensorAndVectorUnitsWorkAtTheSameTime) {
  const auto [with, without] = compare(gated_layers(), load_target("atom"), &Optimisations::unit_overlap);
  const auto units_us = [](const Summary& summary) {
    return summary.per_chiplet[0].tensor_us + summary.per_chiplet[0].vector_us;
  };
  EXPECT_LT(with.split.compute_us, units_us(with));
  EXPECT_GT(without.split.compute_us, units_us(without));
  EXPECT_LT(with.split.compute_us, 0.6 * without.split.compute_us);
}

TEST(Gains, GroupingKeepsLargeTensorsOutOfDram) {
  ModelBuilder model;
  Value x = model.input({1, 128, 128, 8});
  for (int layer = 0; layer < 3; ++layer) x = model.conv(x, 3, 64).apply(Arithmetic::Max, 0);
  const Graph graph = model.finish(model.conv(x, 1, 8));
  const Target target = load_target("atom", {{"shared_memory.size_kib", int64_t{2048}}});
  const auto [with, without] = compare(graph, target, &Optimisations::grouping);
  EXPECT_LT(with.dram_bytes, 1.2 * with.compulsory_bytes);
  EXPECT_GT(without.dram_bytes, 10 * with.compulsory_bytes);
  EXPECT_EQ(with.macs, without.macs);
}

TEST(Gains, PrefetchHidesWeightsBehindEarlierLayers) {
  ModelBuilder model;
  Value x = model.input({96, 1024});
  for (int layer = 0; layer < 16; ++layer) x = model.matmul(x, model.weights({1024, 1024}));
  const auto [with, without] = compare(model.finish(x), load_target("atom"), &Optimisations::prefetch);
  EXPECT_GT(with.dma_hidden, 0.8);
  EXPECT_LT(without.dma_hidden, 0.05);
  EXPECT_LT(with.device_us, 0.7 * without.device_us);
}

}  // namespace
}  // namespace tilecast
