// The speed of typical tile instructions on one core. A Mac's `of_peak` is its share of the core's measured FMA rate.
#include "tile_math/run_tile.h"

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <vector>

#include "support/shape.h"
#include "tile_math/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "benchmarks/tile_math.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tilecast::HWY_NAMESPACE {

// Multiply-adds on registers alone, in enough chains to hide their latency. Returns how many it did.
int64_t spin_fma(int64_t steps, float factor) {
  namespace hn = hwy::HWY_NAMESPACE;
  constexpr int kChains = 12;
  const hn::ScalableTag<float> d;
  hn::Vec<decltype(d)> sums[kChains];
#pragma GCC unroll 12
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = hn::Set(d, static_cast<float>(chain));
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (auto& sum : sums) sum = hn::MulAdd(sum, hn::Set(d, factor), hn::Set(d, factor));
  }
#pragma GCC unroll 12
  for (const auto& sum : sums) benchmark::DoNotOptimize(hn::GetLane(hn::SumOfLanes(d, sum)));
  return steps * kChains * static_cast<int64_t>(hn::Lanes(d));
}

}  // namespace tilecast::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilecast {

HWY_EXPORT(spin_fma);

namespace {

using enum Arithmetic;
using enum Format;

double measure_peak_macs_per_second() {
  double best = 0;
  for (int attempt = 0; attempt < 200; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    const auto macs = static_cast<double>(HWY_DYNAMIC_DISPATCH(spin_fma)(100'000, 0.5f));
    best = std::max(best, macs / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

// Strides count elements.
struct Operand {
  Format format;
  Shape strides;
};

std::vector<std::byte> filled_memory(const Operand& operand, const Shape& extents, TileOperand& bound) {
  const int64_t bytes = size_bytes(operand.format);
  bound.format = operand.format;
  int64_t elements = 1;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    bound.strides[axis] = operand.strides[axis] * bytes;
    elements += operand.strides[axis] * (extents[axis] - 1);
  }
  constexpr int64_t kLine = 64;
  std::vector<std::byte> memory(elements * bytes + kLine);
  bound.address = -reinterpret_cast<intptr_t>(memory.data()) & (kLine - 1);
  for (int64_t at = 0; at < elements; ++at) {
    write_float(operand.format, &memory[bound.address + at * bytes], static_cast<double>(at * 37 % 101) / 25 - 2);
  }
  return memory;
}

// The first operand is the result.
void measure(benchmark::State& state, TileKind kind, Arithmetic arithmetic, const Shape& extents,
             const std::vector<Operand>& operands) {
  static const double peak = measure_peak_macs_per_second();
  TileOp op{.kind = kind, .arithmetic = arithmetic, .rank = static_cast<int>(extents.size())};
  std::ranges::copy(extents, op.extents.begin());
  std::vector<std::vector<std::byte>> memories;
  TileMemories bound{memories.emplace_back(filled_memory(operands[0], extents, op.result)).data()};
  for (size_t index = 1; index < operands.size(); ++index, ++op.source_count) {
    memories.push_back(filled_memory(operands[index], extents, op.sources[op.source_count]));
    bound.sources[op.source_count] = memories.back().data();
  }
  for (auto _ : state) run_tile(op, bound);
  const auto points = static_cast<double>(element_count(extents));
  constexpr auto kRate = benchmark::Counter::kIsIterationInvariantRate;
  state.counters["points"] = {points, kRate};
  if (kind == TileKind::Mac) state.counters["of_peak"] = {points / peak, kRate};
}

void add(const std::string& name, TileKind kind, Arithmetic arithmetic, const Shape& extents,
         const std::vector<Operand>& operands) {
  benchmark::RegisterBenchmark(name.c_str(), measure, kind, arithmetic, extents, operands)
      ->Unit(benchmark::kMicrosecond);
}

void add_matmul(Format format, int64_t m, int64_t n, int64_t k) {
  const std::string name = fmt::format("matmul/{}/{}x{}x{}", name_of(format), m, n, k);
  add(name + "/KN", TileKind::Mac, Add, {m, n, k}, {{F32, {n, 1, 0}}, {format, {k, 0, 1}}, {format, {0, 1, n}}});
  add(name + "/NK", TileKind::Mac, Add, {m, n, k}, {{F32, {n, 1, 0}}, {format, {k, 0, 1}}, {format, {0, k, 1}}});
}

// The axes are output height and width, output channels, filter height and width, and input channels.
void add_conv(int64_t h, int64_t w, int64_t n, int64_t filter, int64_t c, int64_t step) {
  const int64_t line = ((w - 1) * step + filter) * c;
  add(fmt::format("conv/{}x{}x{}/{}x{}x{}", h, w, n, filter, filter, c), TileKind::Mac, Add,
      {h, w, n, filter, filter, c},
      {{F32, {w * n, n, 1, 0, 0, 0}},
       {Dlf16, {step * line, step * c, 0, line, c, 1}},
       {Dlf16, {0, 0, 1, filter * c * n, c * n, n}}});
}

void add_macs() {
  add_conv(3, 112, 64, 7, 3, 2);
  add_conv(7, 56, 64, 3, 64, 1);
  add_conv(14, 14, 32, 3, 256, 1);
  add_conv(7, 7, 64, 3, 512, 1);
  add_matmul(Dlf16, 392, 256, 64);
  add_matmul(Dlf16, 196, 16, 1024);
  add_matmul(Dlf16, 128, 96, 768);
  add_matmul(Dlf16, 49, 256, 512);
  add_matmul(Dlf16, 16, 384, 768);
  add_matmul(F16, 128, 384, 768);
  add_matmul(F32, 128, 128, 64);
  for (const Format format : {Dlf16, F16, Bf16}) add_matmul(format, 1, 256, 2048);
  add_matmul(Dlf16, 4, 256, 2048);
}

void add_maps() {
  for (const int64_t n : {64, 768}) {
    const Shape extents{49152 / n, n};
    const Operand floats{F32, {n, 1}};
    const auto name = [n](const char* what) { return fmt::format("map/{}/{}", what, n); };
    add(name("bias"), TileKind::Map, Add, extents, {floats, floats, {Dlf16, {0, 1}}});
    add(name("residual"), TileKind::Map, Add, extents, {floats, floats, {Dlf16, {n, 1}}});
    add(name("row_scale"), TileKind::Map, Mul, extents, {floats, floats, {F32, {1, 0}}});
    add(name("relu_narrow"), TileKind::Map, Max, extents, {{Dlf16, {n, 1}}, floats, {F32, {0, 0}}});
    add(name("exp"), TileKind::Map, Exp, extents, {floats, floats});
    add(name("gelu"), TileKind::Map, Gelu, extents, {floats, floats});
    add(fmt::format("reduce/max/{}", n), TileKind::Reduce, Max, extents, {{F32, {1, 0}}, floats});
    add(fmt::format("reduce/squares/{}", n), TileKind::Reduce, Add, extents, {{F32, {1, 0}}, floats, floats});
  }
  add("reduce/depthwise", TileKind::Reduce, Add, {14, 14, 3, 3, 96},
      {{F32, {14 * 96, 96, 0, 0, 1}}, {Dlf16, {16 * 96, 96, 16 * 96, 96, 1}}, {Dlf16, {0, 0, 3 * 96, 96, 1}}});
  add("pack/transpose", TileKind::Map, Convert, {3072, 6144}, {{Dlf16, {6144, 1}}, {F32, {1, 3072}}});
  add("pack/scaled_filters", TileKind::Map, Mul, {9, 512, 512},
      {{Dlf16, {512 * 512, 512, 1}}, {F32, {1, 9, 9 * 512}}, {F32, {0, 0, 1}}});
  add("pack/image", TileKind::Map, Convert, {224 * 224, 3}, {{Dlf16, {3, 1}}, {F32, {1, 224 * 224}}});
}

}  // namespace
}  // namespace tilecast

int main(int argc, char** argv) {
  tilecast::add_macs();
  tilecast::add_maps();
  benchmark::Initialize(&argc, argv);
  benchmark::RunSpecifiedBenchmarks();
}
#endif
