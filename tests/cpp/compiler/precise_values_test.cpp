// Precise values across calls and entries. tests/python/test_precise_values.py has the kinds of value.
#include <gtest/gtest.h>

#include <cmath>

#include "compiled.h"
#include "model_builder.h"

namespace tilecast {
namespace {

// One entry moves a clock on, and only the other shows that it is an angle.
Graph clock_entry(bool ticks) {
  ModelBuilder model;
  const Value x = model.input({2});
  const Value clock = x.with(model.next_layer().state({"clock"}, {Format::F32, {2}}));
  if (ticks) x.builder().update(clock, clock + x);
  return model.finish(ticks ? x : (clock * x).apply(Arithmetic::Cos));
}

TEST(PreciseValues, AStateIsPreciseInEveryEntry) {
  const auto pair = [](double a, double b) { return std::vector{Tensor::of_floats({Format::F32, {2}}, {a, b})}; };
  for (const Io io : {Io::Host, Io::Device}) {
    const Module module{{{"tick", clock_entry(true)}, {"read", clock_entry(false)}}};
    const auto executable = std::make_shared<const Executable>(compile(module, load_target("atom"), {.io = io}));
    Runtime runtime(executable, {});
    for (int call = 0; call < 3; ++call) run(executable, runtime, 0, pair(1025, 33333));
    const std::vector<double> cosines = run(executable, runtime, 1, pair(1, 1))[0].floats();
    EXPECT_NEAR(cosines[0], std::cos(3075), 1e-3);
    EXPECT_NEAR(cosines[1], std::cos(99999), 1e-3);
  }
}

}  // namespace
}  // namespace tilecast
