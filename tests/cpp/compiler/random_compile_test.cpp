// Random graphs on random targets, against the reference interpreter. TILECAST_SEEDS=FIRST:COUNT runs other seeds.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <random>
#include <sstream>

#include "compiled.h"
#include "compiler/optimise/optimise.h"
#include "compiler/quantise/quantise.h"
#include "random_module.h"
#include "simulator/hazards.h"
#include "support/error.h"

namespace tilecast {
namespace {

struct Case {
  RandomGraphOptions graph;
  Target target;
  CompileOptions options;
};

// One SRAM, systolic arrays and no switch.
void make_unlike_atom(uint64_t seed, std::map<std::string, TargetValue>& overrides) {
  overrides["shared_memory.size_kib"] = std::get<int64_t>(overrides["shared_memory.size_kib"]) + 48;
  overrides.erase("engine.scratchpad_kib");
  overrides["sram_levels"] = overrides["clusters"] = overrides["engines_per_cluster"] = int64_t{1};
  overrides["engine.arrays"] = static_cast<int64_t>(1 + seed % 3);
  overrides["engine.dataflow"] = std::string(seed % 2 == 0 ? "weight-stationary" : "output-stationary");
  overrides["device_link.topology"] = std::string(seed % 5 < 2 ? "ring" : "torus");
}

Case random_case(uint64_t seed, bool is_sharded) {
  std::mt19937_64 random(seed);
  const auto pick = [&](std::initializer_list<int64_t> values) { return values.begin()[random() % values.size()]; };
  std::map<std::string, TargetValue> overrides;
  overrides["clusters"] = pick({1, 2});
  overrides["engines_per_cluster"] = pick({1, 2, 3, 4});
  overrides["engine.scratchpad_kib"] = pick({32, 32, 64, 4096});
  overrides["shared_memory.size_kib"] = pick({32, 32, 64, 128, 32768});
  overrides["engine.mac_columns"] = pick({8, 64});
  overrides["engine.max_tile_extent"] = pick({256, 16384});
  overrides["dma.task_channels"] = pick({1, 2, 4});
  Case made;
  made.graph.steps = static_cast<int>(pick({2, 6, 10}));
  made.graph.max_extent = pick({9, 17, 40});
  made.graph.max_elements = pick({1024, 8192, 20000});
  overrides["chiplets"] = is_sharded ? pick({1, 2, 3, 4}) : 1;
  if (is_sharded) {
    made.options.devices = static_cast<int32_t>(pick({1, 2, 3, 4}));
    // Slow engines, or slow DRAM, make it worth sharding small graphs.
    overrides["clock_ghz"] = 1.0 / static_cast<double>(pick({1, 100, 100}));
    overrides["dram.gb_per_s"] = 256.0 / static_cast<double>(pick({1, 1, 10000}));
  }
  if (seed % 4 == 3) make_unlike_atom(seed / 4, overrides);
  made.target = load_target(pick({0, 1}) == 0 ? "atom" : "rebel100", overrides);
  made.options.precision = pick({0, 0, 1}) == 0 ? Format::F32 : Format::Dlf16;
  made.options.optimisations.fusion = pick({0, 1, 1, 1, 1}) == 1;
  // Slow links make it worth cutting graphs into waves.
  if (is_sharded && seed % 3 == 1) {
    made.target = with_overrides(made.target, {{"device_link.gb_per_s", 2.0}, {"die_link.gb_per_s", 1.0}});
  }
  if (const char* dump = std::getenv("TILECAST_DUMP")) made.options.dump = dump;
  return made;
}

void check_seed(uint64_t seed, bool is_sharded) {
  const Case made = random_case(seed, is_sharded);
  const Graph graph = random_graph(seed, made.graph);
  const Compiled executable = compiled(graph, made.target, made.options);
  verify(*executable);

  const std::vector<Tensor> inputs = random_inputs(graph, seed);
  const std::vector<Tensor> expected = interpret(graph, inputs);
  const std::vector<Tensor> actual = run(executable, inputs, {.threads = 2});
  const std::vector<Tensor> shuffled = run(executable, inputs, {.threads = 1, .shuffle_seed = seed});
  for (size_t at = 0; at < expected.size(); ++at) {
    EXPECT_LE(relative_error(actual[at], expected[at]), made.options.precision == Format::F32 ? 1e-4 : 2e-2);
    EXPECT_TRUE(std::ranges::equal(actual[at].bytes.data, shuffled[at].bytes.data));
  }
  const Summary summary = summary_of(executable);
  EXPECT_GE(summary.device_us, summary.bound_us);
  EXPECT_GE(summary.device_us, summary.floor_us);
}

// Calls the entries in a random order, so that each meets the states as the others leave them.
void check_module(uint64_t seed, bool is_sharded) {
  Case made = random_case(seed, is_sharded);
  made.graph.steps = std::min(made.graph.steps, 6);
  made.graph.max_elements = std::min<int64_t>(made.graph.max_elements, 8192);
  if (is_sharded) made.options.devices = std::array{2, 3, 5, 7}.at(seed % 4);
  if (seed % 3 == 0) made.options.host = HostUse::Faster;
  if (seed % 5 == 0) made.options.io = Io::Device;
  const Module module = random_module(seed, made.graph);
  const auto executable = std::make_shared<const Executable>(compile(module, made.target, made.options));
  verify(*executable);

  Runtime runtime(executable, {.threads = 1, .shuffle_seed = seed});
  States states;
  std::mt19937_64 random(seed);
  for (size_t call = 0; call <= 2 * module.entries.size(); ++call) {
    const auto entry = static_cast<int32_t>(random() % module.entries.size());
    const Graph& graph = module.entries[entry].graph;
    const std::vector<Tensor> inputs = random_inputs(graph, random());
    const std::vector<Tensor> expected = interpret(graph, inputs, states);
    const std::vector<Tensor> actual = run(executable, runtime, entry, inputs);
    for (size_t at = 0; at < expected.size(); ++at) {
      ASSERT_LE(relative_error(actual[at], expected[at]), made.options.precision == Format::F32 ? 1e-4 : 2e-2)
          << "output " << at << " of call " << call << ", to " << module.entries[entry].name;
    }
  }
  const Summary summary = summary_of(executable);
  EXPECT_GE(summary.device_us, summary.bound_us);
  EXPECT_GE(summary.device_us, summary.floor_us);
}

void check_seeds(uint64_t count, bool is_sharded, void (*check)(uint64_t, bool) = check_seed) {
  uint64_t first = 0;
  char colon = 0;
  if (const char* chosen = std::getenv("TILECAST_SEEDS")) std::istringstream(chosen) >> first >> colon >> count;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    EXPECT_NO_THROW(check(seed, is_sharded));
  }
}

TEST(RandomCompile, MatchesTheInterpreterOnOneChiplet) { check_seeds(200, false); }

TEST(RandomCompile, MatchesTheInterpreterOnChipletsAndDevices) { check_seeds(200, true); }

TEST(RandomCompile, ModulesMatchTheInterpreterOnOneChiplet) { check_seeds(60, false, check_module); }

TEST(RandomCompile, ModulesMatchTheInterpreterOnChipletsAndDevices) { check_seeds(60, true, check_module); }

// The interpreter gets the quantised graph, so the two round the same weights.
TEST(RandomCompile, MatchesTheInterpreterWithNarrowWeights) {
  int narrow_layers = 0;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Case made = random_case(seed, seed % 2 == 0);
    made.graph.max_extent = 40;
    made.target = with_overrides(made.target, {{"engine.fp8_rate", 2.0}});
    made.options.precision = Format::F32;
    made.options.weights = std::array{Format::I8, Format::I4Low, Format::F8}.at(seed % 3);
    const Graph graph = random_graph(seed, made.graph);
    const Compiled executable = compiled(graph, made.target, made.options);
    verify(*executable);
    for (const Layer& layer : executable->entries[0].layers)
      narrow_layers += layer.weights == made.options.weights ? 1 : 0;

    const std::vector<Tensor> inputs = random_inputs(graph, seed);
    const std::vector<Tensor> expected =
        interpret(Quantiser(made.target, made.options, compile).quantise(optimise(graph)), inputs);
    const std::vector<Tensor> actual = run(executable, inputs, {.shuffle_seed = seed});
    for (size_t at = 0; at < expected.size(); ++at) EXPECT_LE(relative_error(actual[at], expected[at]), 1e-4);
  }
  EXPECT_GE(narrow_layers, 20);
}

TEST(RandomCompile, StaysNearTheInterpreterInInt8) {
  int narrow_layers = 0;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Case made = random_case(seed, seed % 2 == 0);
    const Graph graph = random_graph(seed, made.graph);
    const std::vector<Tensor> inputs = random_inputs(graph, seed);
    made.options.precision = Format::I8;
    made.options.calibration = [&](const Compiled& probe, const Observer& observe) {
      for (size_t output = 0; const Tensor& tensor : run(probe, inputs)) {
        const std::vector<double> values = tensor.floats();
        observe(output++, std::vector<float>(values.begin(), values.end()));
      }
    };
    const Compiled executable = compiled(graph, made.target, made.options);
    verify(*executable);
    for (const Layer& layer : executable->entries[0].layers) narrow_layers += layer.precision == Format::I8 ? 1 : 0;

    const std::vector<Tensor> expected = interpret(graph, inputs);
    const std::vector<Tensor> actual = run(executable, inputs, {.shuffle_seed = seed});
    for (size_t at = 0; at < expected.size(); ++at) EXPECT_LE(relative_error(actual[at], expected[at]), 0.1);
  }
  EXPECT_GE(narrow_layers, 20);
}

}  // namespace
}  // namespace tilecast
