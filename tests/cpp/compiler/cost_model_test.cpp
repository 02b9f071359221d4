// The compiler's estimates against the times that the simulator charges.
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "compiled.h"
#include "compiler/fuse/fuse.h"
#include "compiler/split/forms.h"
#include "compute_library/tile_cost.h"
#include "isa/cost.h"
#include "model_builder.h"

namespace tilecast {
namespace {

Graph seeded_op(uint32_t seed) {
  std::minstd_rand random(seed + 1);
  const auto size = [&](int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random() % (most - least));
  };
  ModelBuilder model;
  const int64_t rows = size(1, 400);
  const int64_t width = size(32, 800);
  const Value x = seed % 5 == 0   ? model.input({1, size(8, 56), size(8, 56), size(16, 128)})
                  : seed % 5 == 1 ? model.input({size(2, 12), size(16, 384), 32 * size(1, 4)})
                                  : model.input({rows, width});
  switch (seed % 5) {
    case 0:
      return model.finish(model.conv(x, 3, size(16, 128)).apply(Arithmetic::Max, 0));
    case 1:
      return model.finish(x.with(model.next_layer().attention(x, x, x, {}, 0.125)));
    case 2:
      return model.finish(model.matmul(x, model.input({width, size(16, 500)})));
    case 3:
      return model.finish((x * x + 1).apply(Arithmetic::Gelu));
    default:
      return model.finish(x / (x * x).reduce(Arithmetic::Add, {1}).apply(Arithmetic::Sqrt));
  }
}

class CostModel : public testing::TestWithParam<const char*> {};

// The played program is exact but for contention. The searches' formula only has to rank tiles.
TEST_P(CostModel, EngineEstimatesHoldToSimulatedTimes) {
  const Target target = load_target(GetParam(), {{"chiplets", int64_t{1}}});
  int compared = 0;
  for (uint32_t seed = 0; seed < 40; ++seed) {
    const Graph graph = seeded_op(seed);
    std::vector<double> charged_ns;
    for (const ProfiledCommand& command : Profile(compiled(graph, target), 1, 1).commands()) {
      if (command.kind == CommandKind::Engines) charged_ns.push_back(1000 * command.duration_us);
    }
    if (charged_ns.size() > 1) continue;  // it was cut into pieces
    ComputeLibrary library(target);
    const OpGraph fused = fuse(graph, target.float16, library, true);
    const PieceGraph formed = choose_forms({.graph = fused}, library);
    const Kernel kernel = coalesced(*formed.graph.ops[fused.inputs.size()].kernel());
    const std::shared_ptr<const Tiling> tiling = library.tiling(kernel);
    const double formula_ns = TileCostModel(target, kernel).cost(tiling->spread, tiling->tile).time_ns;
    EXPECT_NEAR(tiling->spread.time_ns / charged_ns[0], 1, 0.05) << "seed " << seed;
    EXPECT_NEAR(formula_ns / charged_ns[0], 1, 0.25) << "seed " << seed;
    ++compared;
  }
  EXPECT_GE(compared, 25);
}

// Without prefetch, and with one input, nothing competes with a transfer once the first weights have arrived.
TEST_P(CostModel, TransferEstimatesHoldToSimulatedTimes) {
  const Target target = load_target(GetParam(), {{"chiplets", int64_t{1}}});
  std::map<CommandKind, int> compared;
  for (uint32_t seed = 0; seed < 20; ++seed) {
    const Compiled executable = compiled(seeded_op(seed), target, {.optimisations = {.prefetch = false}});
    const RecordedCall call = derive_call(*executable, 0, {}).call;
    const Timeline timeline = simulate_timing(*executable, std::vector{&call}, 1);
    for (const TimedCommand& timed : timeline.commands) {
      const auto* transfer = std::get_if<Transfer>(&timed.command->work);
      const auto competes = [&](const TimedCommand& other) {
        return &other != &timed && other.start_ns < timed.end_ns && timed.start_ns < other.end_ns &&
               other.queue.kind != CommandKind::Host;
      };
      if (transfer == nullptr || std::ranges::any_of(timeline.commands, competes)) continue;
      EXPECT_NEAR(transfer_ns(target, timed.queue.kind, *transfer) / (timed.end_ns - timed.start_ns), 1, 0.05)
          << "seed " << seed << ", " << name_of(timed.queue.kind);
      ++compared[timed.queue.kind];
    }
  }
  EXPECT_GT(compared[CommandKind::TaskDma], 0);
  EXPECT_GT(compared[CommandKind::ExternalHdma], 0);
}

INSTANTIATE_TEST_SUITE_P(Chips, CostModel, testing::Values("atom", "rebel100"));

}  // namespace
}  // namespace tilecast
