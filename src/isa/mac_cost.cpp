// The part of cost.h that prices multiplication.
#include <algorithm>
#include <limits>

#include "isa/cost.h"

namespace tilecast {
namespace {

// An array holds one block of a matrix, while vectors of another stream past and the next block is shifted in.
struct Blocks {
  int64_t count = 0;
  int64_t vectors = 0;  // for each block
  double swap_ns = 0;
  bool divides = false;  // several arrays can hold one block, and each take some of its vectors
};

Blocks blocks_of(const Target& target, const MacShape& shape, Format format) {
  const Target::Engine& engine = target.engine;
  const int64_t across = shape.batch * ceil_div(shape.columns, engine.mac_columns);
  if (engine.dataflow == Dataflow::OutputStationary) {
    // Results leave a row at a time.
    return {across * ceil_div(shape.rows, engine.mac_depth), shape.depth,
            cycles_ns(target, real(std::min(shape.rows, engine.mac_depth)))};
  }
  const int64_t bytes = engine.arrays * engine.mac_depth * engine.mac_columns * size_bytes(format);
  const double shift_ns = cycles_ns(target, real(engine.weight_load_cycles)) / array_rate(target, format);
  return {across * ceil_div(shape.depth, engine.mac_depth), shape.rows,
          std::max(link_ns(target, LinkKind::Scratchpad, real(bytes)), shift_ns), true};
}

double array_macs(const Target& target) {
  return real(target.engine.arrays * target.engine.mac_depth * target.engine.mac_columns);
}

}  // namespace

double array_rate(const Target& target, Format format) {
  switch (format) {
    case Format::F32:
      return target.engine.f32_rate;
    case Format::F16:
      return target.engine.f16_rate;
    case Format::Bf16:
      return target.engine.bf16_rate;
    case Format::Dlf16:
      return target.engine.dlf16_rate;
    case Format::I8:
    case Format::U8:
      return target.engine.int8_rate;
    case Format::F8:
      return target.engine.fp8_rate;
    default:
      return is_float(format) && needs_unpacking(format) ? 0 : 1;
  }
}

Unit mac_unit(const Target& target, Format format) {
  return size_bytes(format) > 1 && array_rate(target, format) == 0 ? Unit::Vector : Unit::Tensor;
}

Unit unit_of(const Target& target, const TileOp& op) {
  if (op.kind != TileKind::Mac) return unit_of(op.kind);
  return mac_unit(target, mac_format(op.sources[0].format, op.sources[1].format));
}

double format_rate(const Target& target, Format format) {
  if (mac_unit(target, format) == Unit::Tensor) return array_rate(target, format);
  return real(target.engine.vector_lanes) * target.engine.wide_vector_rate / array_macs(target);
}

double peak_macs_per_ns(const Target& target, Format format) {
  return array_macs(target) * format_rate(target, format) * target.clock_ghz;
}

double mac_ns(const Target& target, const MacShape& shape, Format format) {
  const Target::Engine& engine = target.engine;
  if (mac_unit(target, format) == Unit::Vector) {
    return vector_ns(target, shape.macs() / shape.depth, shape.depth, Arithmetic::Add, false, true);
  }
  const Blocks blocks = blocks_of(target, shape, format);
  double best_ns = std::numeric_limits<double>::infinity();
  for (int64_t parts = 1; parts <= (blocks.divides ? engine.arrays : 1); ++parts) {
    const double cycles = real(ceil_div(blocks.vectors, parts)) / array_rate(target, format) / engine.mac_sustained;
    const double each_ns = std::max(cycles_ns(target, cycles), blocks.swap_ns);
    best_ns = std::min(best_ns, real(ceil_div(blocks.count * parts, engine.arrays)) * each_ns);
  }
  return best_ns + cycles_ns(target, real(engine.pipeline_cycles));
}

}  // namespace tilecast
