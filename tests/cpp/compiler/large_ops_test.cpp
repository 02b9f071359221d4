// Ops that exceed all SRAM, and how well the Compute Library foresees their time.
#include <gtest/gtest.h>

#include "compiled.h"
#include "model_builder.h"
#include "random_graph.h"
#include "simulator/hazards.h"

namespace tilecast {
namespace {

// 96 KiB of SRAM in all.
Target tiny_target() {
  return load_target("atom", {{"engine.scratchpad_kib", int64_t{32}},
                              {"shared_memory.size_kib", int64_t{32}},
                              {"engines_per_cluster", int64_t{1}}});
}

void expect_right_on_tiny_target(const Graph& graph) {
  const Compiled executable = compiled(graph, tiny_target(), {.precision = Format::F32});
  verify(*executable);
  const std::vector<Tensor> inputs = random_inputs(graph, 1);
  EXPECT_LT(relative_error(run(executable, inputs, {.shuffle_seed = 1})[0], interpret(graph, inputs)[0]), 1e-5);
}

TEST(LargeOps, MatmulWhoseSingleRowExceedsSram) {
  ModelBuilder model;
  expect_right_on_tiny_target(model.finish(model.matmul(model.input({3, 30011}), model.weights({30011, 5}))));
}

TEST(LargeOps, Convolution) {
  ModelBuilder model;
  expect_right_on_tiny_target(model.finish(model.conv(model.input({1, 19, 21, 67}), 3, 65)));
}

TEST(LargeOps, AttentionWhoseKeysExceedSram) {
  ModelBuilder model;
  const Value query = model.input({2, 5, 16});
  const Value key = model.input({2, 2000, 16});
  const Value value = model.input({2, 2000, 8});
  const Value bias = model.input({2, 5, 2000});
  expect_right_on_tiny_target(model.finish(query.with(model.next_layer().attention(query, key, value, bias, 0.5))));
}

TEST(LargeOps, NormWhoseRowExceedsSram) {
  ModelBuilder model;
  const Value x = model.input({2, 40000});
  expect_right_on_tiny_target(model.finish(x / ((x * x).reduce(Arithmetic::Add, {1}) / 40000).apply(Arithmetic::Sqrt)));
}

}  // namespace
}  // namespace tilecast
