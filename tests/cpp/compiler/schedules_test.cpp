// Schedules of models that SRAM or the engines' widths do not suit, against the goals for each kind.
#include <gtest/gtest.h>

#include <algorithm>
#include <limits>

#include "compiled.h"
#include "model_builder.h"
#include "random_graph.h"
#include "simulator/hazards.h"

namespace tilecast {
namespace {

Target atom_with(int64_t scratchpad_kib, int64_t shared_kib) {
  return load_target("atom", {{"engine.scratchpad_kib", scratchpad_kib}, {"shared_memory.size_kib", shared_kib}});
}

Summary timed(const Graph& graph, const Target& target) {
  const Compiled executable = compiled(graph, target, {.timing_only = true});
  verify(*executable);
  return summary_of(executable);
}

// Also holds the values to the interpreter's, with the commands in a shuffled order.
Summary checked(const Graph& graph, const Target& target, DecisionLogs* decided = nullptr) {
  const Compiled executable = compiled(graph, target, {.decided = decided});
  verify(*executable);
  const std::vector<Tensor> inputs = random_inputs(graph, 1);
  EXPECT_LT(relative_error(run(executable, inputs, {.shuffle_seed = 1})[0], interpret(graph, inputs)[0]), 5e-3);
  return summary_of(executable);
}

// Residual blocks between a narrow input and a narrow output, with a stride half way.
Graph residual_blocks(const Shape& image, int64_t channels, int blocks) {
  ModelBuilder model;
  Value x = model.conv(model.input(image), 1, channels);
  for (int block = 0; block < blocks; ++block) {
    x = x + model.conv(model.conv(x, 1, channels / 4).apply(Arithmetic::Tanh), 3, channels);
    if (block != blocks / 2) continue;
    x = x.with(model.next_layer().pool(Arithmetic::Max, x, {3, 3}, {{2, 2}, {1, 1}, {1, 1}}, {1, 1}));
  }
  return model.finish(model.conv(x, 1, 2));
}

Graph convolutions(int64_t size, int64_t channels, int layers) {
  ModelBuilder model;
  Value x = model.input({1, size, size, channels});
  for (int layer = 0; layer < layers; ++layer) {
    const Value filters = model.absent_weights({3, 3, channels, channels});
    x = x.with(model.next_layer().conv(x, filters, {{1, 1}, {1, 1}, {1, 1}}, {1, 1})).apply(Arithmetic::Max, 0);
  }
  return model.finish(x);
}

// Slow DRAM makes groups worth their start-ups on images small enough to interpret.
Target with_slow_dram(int64_t shared_kib) {
  return with_overrides(atom_with(4096, shared_kib), {{"dram.gb_per_s", 2.0}});
}

TEST(Schedules, KeptHalosLetADeepGroupRunInThinBands) {
  const Summary summary = checked(residual_blocks({2, 75, 20, 2}, 16, 6), with_slow_dram(32));
  // Programs are most of the excess. One tensor in DRAM would add 96 KiB each way.
  EXPECT_LT(summary.dram_bytes, summary.compulsory_bytes + 96 * 1024);
}

TEST(Schedules, RowsTooLongForSharedMemoryRunInStrips) {
  DecisionLogs decided;
  const Summary summary = checked(residual_blocks({1, 160, 150, 2}, 16, 2), with_slow_dram(32), &decided);
  const auto is_in_strips = [](const auto& op) {
    return op.second.contains(Search::Group) && std::ranges::any_of(op.second.at(Search::Group), [](const Answer& one) {
             const Shape& band = one.fields.at("band");
             return band[1] > 1 && band[1] < one.of[1] && band[2] < one.of[2];
           });
  };
  EXPECT_TRUE(std::ranges::any_of(decided.at("main").by_op().ops, is_in_strips));
  EXPECT_LT(summary.dram_bytes, summary.compulsory_bytes + 750 * 1024);
}

TEST(Schedules, MoreSramOfEitherKindIsNotSlower) {
  for (const Graph& graph : {convolutions(56, 256, 4), convolutions(40, 192, 3)}) {
    for (const bool is_scratchpad : {true, false}) {
      double best_us = std::numeric_limits<double>::infinity();
      for (const int64_t kib : {256, 384, 512, 640, 768, 1024, 1536, 2048, 3072, 4096, 8192}) {
        const double us = timed(graph, is_scratchpad ? atom_with(kib, 32768) : atom_with(4096, kib)).device_us;
        EXPECT_LT(us, 1.03 * best_us) << kib << (is_scratchpad ? " KiB of scratchpad" : " KiB of shared memory");
        best_us = std::min(best_us, us);
      }
    }
  }
}

TEST(Schedules, TinySramStaysWithinFourTimesTheReference) {
  const Summary summary = timed(convolutions(14, 256, 4), atom_with(64, 512));
  EXPECT_LT(summary.device_us, 4 * summary.reference_us);
}

TEST(Schedules, WeightsLargerThanTheScratchpadsArriveBehindEarlierPieces) {
  const Summary summary = timed(convolutions(16, 1280, 3), load_target("atom"));
  EXPECT_LT(summary.device_us, 1.12 * summary.reference_us);
}

TEST(Schedules, ColumnsThatTheEnginesCannotShareEvenlyCutTheSumInstead) {
  const Summary summary = timed(convolutions(32, 640, 3), load_target("atom"));
  EXPECT_LT(summary.device_us, 1.12 * summary.reference_us);
}

// The engines' time for an op on an image of 16 channels, over that for as many elements in 64 channels.
template <typename Layer>
double narrow_over_wide(const Layer& layer) {
  const auto compute_us = [&](int64_t channels) {
    ModelBuilder model;
    const Graph graph = model.finish(layer(model, model.input({1, 96, 1536 / channels, channels})));
    return checked(graph, load_target("atom")).split.compute_us;
  };
  return compute_us(16) / compute_us(64);
}

TEST(Schedules, ADepthwiseConvolutionOfFewChannelsFillsTheLanes) {
  const auto depthwise = [](ModelBuilder& model, const Value& x) {
    const int64_t channels = x.extent(-1);
    const Value filters = model.weights({3, 3, 1, channels});
    return x.with(model.next_layer().conv(x, filters, {{1, 1}, {1, 2}, {1, 2}}, {1, 2}, channels)) +
           model.weights({1, 1, 1, channels});
  };
  EXPECT_LT(narrow_over_wide(depthwise), 1.25);
}

TEST(Schedules, AMeanOfFewChannelsFillsTheLanes) {
  EXPECT_LT(narrow_over_wide([](ModelBuilder&, const Value& x) {
              return x.reduce(Arithmetic::Add, {1, 2}) / 7;
            }),
            1.25);
}

TEST(Schedules, AProductOfFewColumnsFillsTheArray) {
  ModelBuilder model;
  const Graph graph = model.finish(model.matmul(model.input({2000, 256}), model.weights({256, 8})));
  const Summary summary = checked(graph, load_target("atom"));
  // Eight columns by themselves fill an eighth of it.
  const double full_us = real(summary.macs) / summary.peak_macs_per_us / 0.625;
  EXPECT_LT(summary.per_chiplet[0].tensor_us, 2 * full_us);
}

TEST(Schedules, ScalingChannelsBeforeAProductCostsNoPassOverThem) {
  const auto vector_us = [](bool is_scaled, int64_t taps) {
    ModelBuilder model;
    Value x = model.input({1, 64, 64, 24});
    if (is_scaled) x = x * model.input({1, 1, 1, 24});
    return checked(model.finish(model.conv(x, taps, 8)), load_target("atom")).per_chiplet[0].vector_us;
  };
  for (const int64_t taps : {1, 3}) {
    EXPECT_LT(vector_us(true, taps), 1.4 * vector_us(false, taps));
  }
}

}  // namespace
}  // namespace tilecast
