// Short ways to write a model for a test.
#pragma once

#include <cmath>
#include <random>
#include <string>

#include "graph/value.h"

namespace tilecast {

class ModelBuilder {
 public:
  Value input(const Shape& shape, Format format = Format::F32) {
    return {builder_, builder_.input("x" + std::to_string(builder_.graph().inputs.size()), {format, shape})};
  }

  // Scaled so that a sum over all axes but the last keeps the size of its input.
  Value weights(const Shape& shape) {
    std::vector<float> values(element_count(shape));
    const float scale = std::sqrt(3.0F * static_cast<float>(shape.back()) / static_cast<float>(values.size()));
    for (float& value : values) value = scale * (static_cast<float>(random_() % 2001) / 1000 - 1);
    return {builder_, builder_.constant({Format::F32, shape}, Bytes::own(std::move(values)))};
  }

  // For timing only.
  Value absent_weights(const Shape& shape) { return {builder_, builder_.constant({Format::F32, shape}, {})}; }

  Value matmul(const Value& x, const Value& weights) { return x.with(next_layer().matmul(x, weights)); }

  // Square, padded to keep the size.
  Value conv(const Value& x, int64_t kernel, int64_t channels) {
    const int64_t pad = kernel / 2;
    const Value filters = weights({kernel, kernel, x.extent(-1), channels});
    return x.with(next_layer().conv(x, filters, {{1, 1}, {1, 1}, {pad, pad}}, {pad, pad}));
  }

  GraphBuilder& next_layer() {
    builder_.set_layer("layer" + std::to_string(layers_++));
    return builder_;
  }

  Graph finish(const Value& output) {
    builder_.output("y", output);
    return builder_.finish();
  }

 private:
  GraphBuilder builder_;
  std::minstd_rand random_;
  int layers_ = 0;
};

}  // namespace tilecast
