// Ops that exceed all SRAM, and how well the Compute Library foresees their time.
#include <gtest/gtest.h>

#include "compiled.h"
#include "compiler/fuse/fuse.h"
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

void expect_estimate_holds(const Graph& graph, const Target& target) {
  ComputeLibrary library(target);
  const OpGraph fused = fuse(graph, target.float16, library, true);
  const Kernel& kernel = *fused.ops[fused.inputs.size()].kernel();
  double charged_ns = 0;
  for (const ProfiledCommand& command : Profile(compiled(graph, target), 1, 1).commands()) {
    if (command.kind == CommandKind::Engines) charged_ns += 1000 * command.duration_us;
  }
  EXPECT_NEAR(library.tiling(coalesced(kernel))->spread.time_ns / charged_ns, 1, 0.05);
}

TEST(ComputeLibrary, EstimatesAreWithinFivePercentOfWhatIsCharged) {
  for (const char* name : {"atom", "rebel100"}) {
    const Target target = load_target(name, {{"chiplets", int64_t{1}}});
    ModelBuilder conv;
    expect_estimate_holds(conv.finish(conv.conv(conv.input({1, 56, 56, 64}), 3, 64)), target);
    ModelBuilder matmul;
    expect_estimate_holds(matmul.finish(matmul.matmul(matmul.input({384, 768}), matmul.input({768, 300}))), target);
    ModelBuilder vector;
    expect_estimate_holds(vector.finish(vector.input({384, 768}).apply(Arithmetic::Gelu)), target);
    ModelBuilder attention;
    const Value x = attention.input({12, 384, 64});
    expect_estimate_holds(attention.finish(x.with(attention.next_layer().attention(x, x, x, {}, 0.125))), target);
  }
}

}  // namespace
}  // namespace tilecast
