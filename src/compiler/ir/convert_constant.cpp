#include "compiler/ir/convert_constant.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "compute_library/kernel.h"
#include "graph/elements.h"
#include "graph/stack.h"
#include "tile_math/run_tile.h"

namespace tilecast {
namespace {

TileOperand operand_of(Format format, const View& view) {
  TileOperand operand{.format = format, .address = view.offset * size_bytes(format)};
  std::ranges::transform(view.strides, operand.strides.begin(),
                         [&](int64_t stride) { return stride * size_bytes(format); });
  return operand;
}

// The axis to halve if the op reads several parts of one of its sources.
std::optional<int> axis_across_parts(const TileOp& op, std::span<const Constant::Source* const> sources) {
  for (int at = 0; at < op.source_count; ++at) {
    if (sources[at]->parts.empty()) continue;
    const int64_t part_bytes = sources[at]->part_elements() * size_bytes(sources[at]->format);
    const Footprint read = source_footprint(op, at);
    if (read.address / part_bytes == (read.end() - 1) / part_bytes) continue;
    const auto step = [&](int axis) { return op.extents[axis] > 1 ? std::abs(op.sources[at].strides[axis]) : 0; };
    return std::ranges::max(axes_between(0, op.rank), {}, step);
  }
  return std::nullopt;
}

void run_by_parts(TileOp op, std::span<const Constant::Source* const> sources, std::byte* destination) {
  while (const std::optional<int> axis = axis_across_parts(op, sources)) {
    TileOp half = op;
    const int64_t count = half.extents[*axis] /= 2;
    run_by_parts(half, sources, destination);
    op.extents[*axis] -= count;
    op.result.address += count * op.result.strides[*axis];
    for (TileOperand& source : op.sources) source.address += count * source.strides[*axis];
  }
  TileMemories memories{destination};
  for (int at = 0; at < op.source_count; ++at) {
    TileOperand& source = op.sources[at];
    memories.sources.at(at) = sources[at]->element(std::exchange(source.address, 0) / size_bytes(source.format));
  }
  run_tile(op, memories);
}

}  // namespace

void convert_constant(const Constant& constant, Format format, std::byte* destination) {
  const Shape& shape = constant.view.shape;
  if (shape.size() > kMaxAxes) {
    const int64_t slice_bytes = dense_strides(shape)[0] * size_bytes(format);
    for (int64_t at = 0; at < shape[0]; ++at) {
      convert_constant(part_at(constant, at), format, destination + at * slice_bytes);
    }
    return;
  }
  TileOp op{.rank = static_cast<int>(shape.size()), .result = operand_of(format, View::dense(shape))};
  std::ranges::copy(shape, op.extents.begin());
  std::vector<const Constant::Source*> sources;
  for (const Constant* factor = &constant; factor != nullptr; factor = factor->scale.get()) {
    sources.push_back(factor->source.get());
    op.sources.at(op.source_count++) = operand_of(factor->source->format, factor->view);
  }
  if (constant.scale) op.arithmetic = Arithmetic::Mul;
  run_by_parts(op, sources, destination);
}

}  // namespace tilecast
