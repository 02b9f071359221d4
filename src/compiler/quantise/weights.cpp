#include "compiler/quantise/weights.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <numeric>

#include "compiler/ir/convert_constant.h"
#include "compiler/quantise/fit_group.h"
#include "graph/elements.h"
#include "graph/stack.h"
#include "graph/value.h"
#include "support/thread_pool.h"
#include "tile_math/run_tile.h"

namespace tilecast {
namespace {

constexpr int64_t kSmallestGroup = 16;
constexpr int64_t kBlockElements = 1 << 17;
constexpr int64_t kLeastBlockColumns = 16;  // a cache line of each row
// Weights of a model that is quantised already were multiplied out in fp32.
constexpr float kGridTolerance = 1e-3F;

template <typename T>
std::span<T> elements_of(std::vector<std::byte>& bytes) {
  return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}

// Fills `floats` with whole columns, one after the other.
void read_columns(const Constant& by_column, int64_t first, int64_t count, std::vector<float>& floats) {
  const Constant columns = with_view(by_column, [&](View view) {
    view.shape[0] = count;
    view.offset += first * view.strides[0];
    return view;
  });
  floats.resize(element_count(columns.view.shape));
  convert_constant(columns, Format::F32, reinterpret_cast<std::byte*>(floats.data()));
}

// Rounds to the nearest code, and saturates.
void write_codes(std::span<const float> floats, Format format, std::byte* codes) {
  const TileOp op{.arithmetic = is_float(format) ? Arithmetic::Convert : Arithmetic::Round,
                  .rank = 1,
                  .extents = {std::ssize(floats)},
                  .result = {.format = format, .strides = {1}},
                  .sources = {TileOperand{.strides = {sizeof(float)}}},
                  .source_count = 1};
  run_tile(op, {codes, {reinterpret_cast<const std::byte*>(floats.data())}});
}

// Comparing the bits vectorises, and ranks NaN above everything.
float largest_magnitude(std::span<const float> values) {
  int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<int32_t>(value) & INT32_MAX);
  return std::bit_cast<float>(largest);
}

bool lies_on_grid(std::span<const float> values, float scale) {
  return std::ranges::all_of(values, [scale](float value) {
    const float code = std::nearbyint(value / scale);
    return code >= INT8_MIN && code <= INT8_MAX && std::abs(value / scale - code) < kGridTolerance;
  });
}

std::optional<float> choose_scale(std::span<const float> values, Format format, Scaling scaling) {
  const float largest = largest_magnitude(values);
  if (!std::isfinite(largest)) return std::nullopt;
  if (scaling == Scaling::None) return lies_on_grid(values, 1) ? std::optional(1.0F) : std::nullopt;
  // Smaller scales have no reciprocal.
  if (largest < 0x1p-100F) return 1;
  if (scaling == Scaling::Own) {
    for (int code = -INT8_MIN; code > 0; --code) {
      for (const float scale : {largest / static_cast<float>(code), -largest / static_cast<float>(code)}) {
        if (lies_on_grid(values, scale)) return scale;
      }
    }
    return std::nullopt;
  }
  // Sixteen codes are too few to leave one unused, so the largest weight becomes -8 whatever its sign.
  if (format == Format::I4Low) return (std::ranges::find(values, largest) != values.end() ? -largest : largest) / 8;
  return largest / static_cast<float>(largest_finite(format));
}

void pack_halves(std::span<const int8_t> codes, int64_t group, std::byte* packed) {
  const int64_t half = group / 2;
  const auto nibble = [](int8_t code) { return std::min<int8_t>(code, 7) & 0xf; };
  for (const int8_t* low = codes.data(); low != codes.data() + codes.size(); low += group, packed += half) {
    for (int64_t at = 0; at < half; ++at)
      packed[at] = static_cast<std::byte>(nibble(low[at]) | nibble(low[half + at]) << 4);
  }
}

// Works on the weights with their columns outermost, which is also how the results lie in memory.
class ColumnQuantiser {
 public:
  ColumnQuantiser(const Constant& weights, Format format, Scaling scaling, const Int4Recipe& recipe)
      : format_(format), scaling_(scaling), order_(axis_range(-1, std::ssize(weights.view.shape) - 1)) {
    order_[0] = std::ssize(order_) - 1;
    by_column_ = with_view(weights, [&](const View& view) { return view.transposed(order_); });
    columns_ = shape()[0];
    rows_ = element_count(shape()) / columns_;
    group_ = is_packed() ? int4_group(shape().back(), recipe.group).value() : rows_;
    is_fitted_ = is_packed() && recipe.is_fitted;
  }

  bool fill() {
    codes_.resize(columns_ * rows_ / (is_packed() ? 2 : 1));
    scales_.resize(columns_ * rows_ / group_ * sizeof(float));
    if (is_fitted_) zero_points_.resize(columns_ * rows_ / group_);
    sums_.resize(columns_ * sizeof(int32_t));
    const int64_t block = std::max(kLeastBlockColumns, kBlockElements / rows_);
    const int64_t blocks = ceil_div(columns_, block);
    std::atomic<bool> is_possible = true;
    ThreadPool(static_cast<int>(std::min<int64_t>(available_threads(), blocks))).for_each(blocks, [&](int64_t index) {
      if (is_possible && !fill_block(index * block, std::min(block, columns_ - index * block))) is_possible = false;
    });
    return is_possible;
  }

  QuantisedWeights take() {
    const Constant sums = dense_constant(Format::I32, {columns_}, Bytes::own(std::move(sums_)));
    if (is_packed()) {
      return {in_rows(Format::U8, 2, std::move(codes_)), in_rows(Format::F32, group_, std::move(scales_)), sums,
              is_fitted_ ? std::optional(in_rows(Format::I8, group_, std::move(zero_points_))) : std::nullopt};
    }
    return {in_rows(format_, 1, std::move(codes_)),
            dense_constant(Format::F32, {columns_}, Bytes::own(std::move(scales_))), sums};
  }

 private:
  const Shape& shape() const { return by_column_.view.shape; }
  bool is_packed() const { return format_ == Format::I4Low; }

  // In the weights' own order of axes, with one element for each `rows` of theirs.
  Constant in_rows(Format format, int64_t rows, std::vector<std::byte> bytes) const {
    Shape stored = shape();
    stored.back() /= rows;
    Constant constant = dense_constant(format, stored, Bytes::own(std::move(bytes)));
    constant.view = constant.view.transposed(inverse_order(order_));
    return constant;
  }

  bool fill_block(int64_t first, int64_t count) {
    std::vector<float> floats;
    read_columns(by_column_, first, count, floats);
    for (int64_t start = 0; start < count * rows_; start += group_) {
      const std::span<float> group = std::span(floats).subspan(start, group_);
      const std::optional<float> scale = choose_scale(group, format_, scaling_);
      if (!scale) return false;
      const int64_t at = (first * rows_ + start) / group_;
      if (is_fitted_) {
        const GroupFit fit = fit_group(group);
        elements_of<float>(scales_)[at] = fit.scale;
        elements_of<int8_t>(zero_points_)[at] = fit.zero_point;
        continue;
      }
      elements_of<float>(scales_)[at] = *scale;
      for (const float reciprocal = 1 / *scale; float& value : group) value *= reciprocal;
    }
    if (is_packed()) {
      std::vector<std::byte> wide(floats.size());
      write_codes(floats, Format::I8, wide.data());
      pack_halves(elements_of<int8_t>(wide), group_, &codes_[first * rows_ / 2]);
      return true;
    }
    write_codes(floats, format_, &codes_[first * rows_]);
    for (int64_t column = first; scaling_ != Scaling::ByRange && column < first + count; ++column) {
      const std::span<int8_t> codes = elements_of<int8_t>(codes_).subspan(column * rows_, rows_);
      elements_of<int32_t>(sums_)[column] = std::accumulate(codes.begin(), codes.end(), 0);
    }
    return true;
  }

  Format format_;
  Scaling scaling_;
  Shape order_;
  Constant by_column_;
  int64_t columns_;
  int64_t rows_;
  int64_t group_;
  bool is_fitted_;
  std::vector<std::byte> codes_;
  std::vector<std::byte> scales_;
  std::vector<std::byte> sums_;
  std::vector<std::byte> zero_points_;
};

}  // namespace

std::optional<int64_t> int4_group(int64_t depth, int64_t largest) {
  for (int64_t group = largest / 2 * 2; group >= kSmallestGroup; group -= 2) {
    if (depth % group == 0) return group;
  }
  return std::nullopt;
}

std::optional<QuantisedWeights> quantise_weights(const Constant& weights, Format format, Scaling scaling,
                                                 const Int4Recipe& recipe) {
  if (weights.view.shape.size() > kMaxAxes) return std::nullopt;
  ColumnQuantiser quantiser(weights, format, scaling, recipe);
  if (has_data(weights) && !quantiser.fill()) return std::nullopt;
  return quantiser.take();
}

std::optional<QuantisedWeights> quantise_each(const Constant& weights, Format format, Scaling scaling,
                                              const Int4Recipe& recipe) {
  std::vector<Constant> codes;
  std::vector<Constant> scales;
  std::vector<Constant> sums;
  std::vector<Constant> zero_points;
  for (int64_t index = 0; index < weights.view.shape[0]; ++index) {
    std::optional<QuantisedWeights> own = quantise_weights(part_at(weights, index), format, scaling, recipe);
    if (!own) return std::nullopt;
    codes.push_back(std::move(own->codes));
    scales.push_back(std::move(own->scales));
    sums.push_back(std::move(own->sums));
    if (own->zero_points) zero_points.push_back(std::move(*own->zero_points));
  }
  return QuantisedWeights{stacked(codes), stacked(scales), stacked(sums),
                          zero_points.empty() ? std::nullopt : std::optional(stacked(zero_points))};
}

}  // namespace tilecast
