// Random graphs cut into the stages of a pipeline, against the reference interpreter.
#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "compiled.h"
#include "compiler/flow/stages.h"
#include "random_graph.h"
#include "simulator/hazards.h"

namespace tilecast {
namespace {

void check_in_stages(uint64_t seed, const Graph& graph, const Mesh& mesh) {
  // Slow engines make it worth sharding small graphs.
  const Target target = load_target("atom", {{"chiplets", static_cast<int64_t>(1 + seed / 2 % 2)},
                                             {"engine.scratchpad_kib", int64_t{64}},
                                             {"shared_memory.size_kib", int64_t{128}},
                                             {"clock_ghz", 0.01}});
  const CompileOptions options{.precision = Format::F32,
                               .devices = static_cast<int32_t>(mesh.devices()),
                               .io = seed % 5 == 0 ? Io::Device : Io::Host,
                               .parallel = mesh};
  const Compiled executable = compiled(graph, target, options);
  verify(*executable);
  const std::vector<Tensor> inputs = random_inputs(graph, seed);
  const std::vector<Tensor> expected = interpret(graph, inputs);
  const std::vector<Tensor> actual = run(executable, inputs, {.threads = 1, .shuffle_seed = seed});
  for (size_t at = 0; at < expected.size(); ++at) EXPECT_LE(relative_error(actual[at], expected[at]), 1e-4);

  // No stage passes calls on faster than it works on them.
  constexpr int64_t kCalls = 8;
  const Summary flowing = Profile(executable, kCalls, kCalls).summary();
  EXPECT_LE(flowing.calls_per_s, mesh.data * 1e6 / std::ranges::max(flowing.stage_us));
}

TEST(Stages, MatchTheInterpreter) {
  int staged = 0;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    RandomGraphOptions sizes;
    sizes.steps = 24;
    sizes.max_elements = 1024;
    const Graph graph = random_graph(seed, sizes);
    const auto stages = static_cast<int32_t>(std::min<int64_t>(most_stages(Module{{{"main", graph}}}), 4));
    if (stages == 1) continue;
    EXPECT_NO_THROW(check_in_stages(seed, graph, {static_cast<int32_t>(1 + seed % 2), stages, 1 + ++staged % 2}));
  }
  EXPECT_GE(staged, 30);
}

}  // namespace
}  // namespace tilecast
