#include "compiler/codegen/pack_weights.h"

#include <memory>

#include "kernels/kernels.h"
#include "support/reservation.h"
#include "support/thread_pool.h"

namespace tilecast {
namespace {

// Fewer bytes are packed faster than threads start.
constexpr int64_t kBytesPerThread = 1 << 20;

// Packs the axes from `axis` on, as one tile op once few enough are left.
void pack(const DramImage::Weights& weights, size_t axis, int64_t source_offset, int64_t scale_offset,
          std::byte* destination) {
  const Constant& constant = weights.constant;
  const Shape& shape = constant.view.shape;
  const Shape strides = dense_strides(shape);
  if (shape.size() - axis > kMaxAxes) {
    for (int64_t at = 0; at < shape[axis]; ++at) {
      pack(weights, axis + 1, source_offset + at * constant.view.strides[axis],
           constant.scale ? scale_offset + at * constant.scale->view.strides[axis] : 0,
           destination + at * strides[axis] * size_bytes(weights.format));
    }
    return;
  }
  const auto operand = [&](Format format, int64_t offset, const Shape& element_strides) {
    TileOperand result{.format = format, .address = offset * size_bytes(format)};
    for (size_t at = axis; at < shape.size(); ++at)
      result.strides.at(at - axis) = element_strides[at] * size_bytes(format);
    return result;
  };
  TileOp op{
      .rank = static_cast<int>(shape.size() - axis), .result = operand(weights.format, 0, strides), .source_count = 1};
  std::copy(shape.begin() + static_cast<int64_t>(axis), shape.end(), op.extents.begin());
  op.sources[0] = operand(constant.source->format, source_offset, constant.view.strides);
  TileMemories memories{destination, {constant.source->bytes.data.data()}};
  if (const Constant* scale = constant.scale.get()) {
    op.arithmetic = Arithmetic::Mul;
    op.sources[op.source_count++] = operand(scale->source->format, scale_offset, scale->view.strides);
    memories.sources[1] = scale->source->bytes.data.data();
  }
  run_tile(op, memories);
}

}  // namespace

void pack_weights(const std::vector<DramImage::Weights>& all, std::vector<DramLayout>& chiplets) {
  std::vector<std::byte*> images;
  int64_t total_bytes = 0;
  for (DramLayout& layout : chiplets) {
    const auto bytes = static_cast<size_t>(layout.state_offset - layout.weights_offset);
    const auto image = std::make_shared<const Reservation>(static_cast<int64_t>(bytes));
    images.push_back(image->bytes().data());
    layout.weights = {{images.back(), bytes}, image};
    total_bytes += static_cast<int64_t>(bytes);
  }
  ThreadPool pool(static_cast<int>(std::min<int64_t>(available_threads(), 1 + total_bytes / kBytesPerThread)));
  pool.for_each(std::ssize(all), [&](int64_t index) {
    const DramImage::Weights& weights = all[index];
    const int64_t offset = weights.address - chiplets[weights.chiplet].weights_offset;
    const Constant& constant = weights.constant;
    pack(weights, 0, constant.view.offset, constant.scale ? constant.scale->view.offset : 0,
         images[weights.chiplet] + offset);
  });
}

}  // namespace tilecast
