#include "compiler/ir/convert_constant.h"

#include <algorithm>

#include "graph/elements.h"
#include "tile_math/run_tile.h"

namespace tilecast {
namespace {

TileOperand operand_of(Format format, const View& view) {
  TileOperand operand{.format = format, .address = view.offset * size_bytes(format)};
  std::ranges::transform(view.strides, operand.strides.begin(),
                         [&](int64_t stride) { return stride * size_bytes(format); });
  return operand;
}

// The part at one index of the first axis, without that axis.
View slice_at(const View& view, int64_t index) {
  return {{view.shape.begin() + 1, view.shape.end()},
          {view.strides.begin() + 1, view.strides.end()},
          view.offset + index * view.strides[0]};
}

}  // namespace

void convert_constant(const Constant& constant, Format format, std::byte* destination) {
  const Shape& shape = constant.view.shape;
  if (shape.size() > kMaxAxes) {
    const int64_t slice_bytes = dense_strides(shape)[0] * size_bytes(format);
    for (int64_t at = 0; at < shape[0]; ++at) {
      convert_constant(with_view(constant, [at](const View& view) { return slice_at(view, at); }), format,
                       destination + at * slice_bytes);
    }
    return;
  }
  TileOp op{.rank = static_cast<int>(shape.size()), .result = operand_of(format, View::dense(shape))};
  std::ranges::copy(shape, op.extents.begin());
  TileMemories memories{destination};
  for (const Constant* factor = &constant; factor != nullptr; factor = factor->scale.get()) {
    memories.sources.at(op.source_count) = factor->source->bytes.data.data();
    op.sources.at(op.source_count++) = operand_of(factor->source->format, factor->view);
  }
  if (constant.scale) op.arithmetic = Arithmetic::Mul;
  run_tile(op, memories);
}

}  // namespace tilecast
