#include "graph/compositions/integer_products.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "graph/compositions/products.h"
#include "graph/compositions/quantisation.h"
#include "graph/elements.h"

namespace tilecast::compose {
namespace {

// A longer sum of products of bytes could overflow 32 bits.
constexpr int64_t kMostDepth = INT32_MAX / (UINT8_MAX * -INT8_MIN);

bool holds_bytes(const Value& x) {
  return (x.format() == Format::I8 || x.format() == Format::U8) && element_count(x.shape()) > 0;
}

// Folding would widen each byte, and gives up on large weights.
std::optional<Constant> stored_bytes(const Value& x) {
  const std::optional<Constant> contents = x.builder().contents(x);
  if (!contents || element_count(x.shape()) > contents->source->elements) return std::nullopt;
  return materialise(*contents, x.format());
}

bool is_zero(const Value& x) {
  const std::optional<Constant> contents = x.builder().contents(x);
  return contents && std::ranges::all_of(read_integers(leading_part(*contents, compact_shape(*contents))),
                                         [](int64_t element) { return element == 0; });
}

// The tensor unit's second operand is signed.
std::pair<Value, Value> as_signed(const Value& codes, const Value& zero_point) {
  const Value zero = zero_point.convert(Format::I32);
  if (codes.format() == Format::I8) return {codes, zero};
  const std::optional<Constant> stored = stored_bytes(codes);
  if (!stored) return {(codes.convert(Format::I32) + INT8_MIN).convert(Format::I8), zero + INT8_MIN};
  const std::byte* first = stored->source->element(stored->view.offset);
  std::vector<std::byte> shifted(first, first + element_count(codes.shape()));
  for (std::byte& code : shifted) code ^= std::byte{0x80};
  return {codes.with(codes.builder().constant({Format::I8, codes.shape()}, Bytes::own(std::move(shifted)))),
          zero + INT8_MIN};
}

Value sum_of_signed(const Value& codes, const Shape& axes) {
  const std::optional<Constant> stored = stored_bytes(codes);
  if (!stored) return codes.convert(Format::I32).reduce(Arithmetic::Add, axes);
  Shape shape = codes.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  std::vector<int64_t> sums(element_count(shape));
  const std::byte* code = stored->source->element(stored->view.offset);
  for_each_position(View::dense(shape).broadcast(codes.shape()),
                    [&](int64_t at) { sums[at] += std::to_integer<int8_t>(*code++); });
  return codes.with(codes.builder().integers({Format::I32, shape}, sums));
}

// An image with its channels last, padded with its zero point.
Value padded(const Value& image, const Value& zero_point, const Sliding& sliding) {
  GraphBuilder& builder = image.builder();
  Shape before(image.rank(), 0);
  Shape after = before;
  std::ranges::copy(sliding.pads_before, before.begin() + 1);
  std::ranges::copy(sliding.pads_after, after.begin() + 1);
  if (const std::optional<Constant> known = builder.contents(zero_point)) {
    return image.with(builder.pad(image, before, after, real(read_integers(*known)[0])));
  }
  const Value with_zeros = image.with(builder.pad(image, before, after));
  if (with_zeros.shape() == image.shape()) return image;
  Shape plane = image.shape();
  plane.front() = plane.back() = 1;
  const Value is_inside = image.with(builder.pad(builder.full({Format::Bool, plane}, 1), before, after));
  return select(is_inside, with_zeros, zero_point.convert(image.format()));
}

}  // namespace

Value integer_matmul(const Value& left, const Value& left_zero, const Value& right, const Value& right_zero) {
  const auto is_matrix = [](const Value& x, const Value& zero, int64_t summed) {
    return holds_bytes(x) && x.rank() >= 2 && x.builder().broadcast_shape(x.shape(), zero.shape()) == x.shape() &&
           (zero.rank() < -summed || zero.extent(summed) == 1);
  };
  if (!is_matrix(left, left_zero, -1) || !is_matrix(right, right_zero, -2) || left.extent(-1) > kMostDepth) {
    return matmul(centre(left, left_zero), centre(right, right_zero));
  }
  const auto [codes, zero] = as_signed(right, right_zero);
  const auto batch_of = [](const Value& x) {
    const Shape shape = x.shape();
    return Shape(shape.begin(), shape.end() - 2);
  };
  const Shape batch = left.builder().broadcast_shape(batch_of(left), batch_of(right));
  const auto batched = [&](int64_t rows, int64_t columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  Value sums = left.with(left.builder().add(primitive::MatMul{},
                                            {left.broadcast(batched(left.extent(-2), left.extent(-1))),
                                             codes.broadcast(batched(right.extent(-2), right.extent(-1)))},
                                            {Format::I32, batched(left.extent(-2), right.extent(-1))}));
  if (!is_zero(left_zero)) sums = sums - left_zero.convert(Format::I32) * sum_of_signed(codes, {codes.rank() - 2});
  return is_zero(zero) ? sums : sums - zero * centre(left, left_zero).reduce(Arithmetic::Add, {left.rank() - 1});
}

Value integer_conv(const Value& x, const Value& x_zero, const Value& weights, const Value& weights_zero,
                   const Sliding& sliding, int64_t groups) {
  check_kernel(weights, sliding);
  const int64_t filters = weights.extent(0);
  // A depthwise convolution runs on the vector unit anyway.
  const bool is_depthwise = groups > 1 && weights.extent(1) == 1 && filters == groups;
  const int64_t zero_points = element_count(weights_zero.shape());
  if (!holds_bytes(x) || !holds_bytes(weights) || is_depthwise || element_count(x_zero.shape()) > 1 ||
      (zero_points > 1 && zero_points != filters) || element_count(weights.shape()) / filters > kMostDepth ||
      groups < 1 || x.extent(1) % groups != 0) {
    return conv(centre(x, x_zero), centre(weights, weights_zero), std::nullopt, sliding, groups);
  }
  GraphBuilder& builder = x.builder();
  const auto [codes, zero] = as_signed(weights, weights_zero);
  const Value image = x.move_axis(1, -1);
  const Value image_zero = x_zero.reshape({});
  const auto by_group = [groups](const Value& y) {
    Shape shape = y.shape_with(-1, groups);
    shape.push_back(y.extent(-1) / groups);
    return y.reshape(shape);
  };
  SlidingWindow window{sliding.strides, sliding.dilations, sliding.pads_before};
  const Value pixels = by_group(centre(image, image_zero)).reduce(Arithmetic::Add, {image.rank()}).squeeze(-1);
  const Value windows = x.with(builder.pool(Arithmetic::Add, pixels, sliding.kernel, window, sliding.pads_after));

  const bool is_centred = is_zero(image_zero);
  if (!is_centred) std::ranges::fill(window.pads_before, 0);
  const Value input = is_centred ? image : padded(image, image_zero, sliding);
  Value sums = x.with(builder.add(primitive::Conv{window, groups}, {input, codes.move_axis(1, -1).move_axis(0, -1)},
                                  {Format::I32, windows.shape_with(-1, filters)}));
  if (!is_centred) {
    sums =
        sums - image_zero.convert(Format::I32) * sum_of_signed(codes, axis_range(1, codes.rank())).reshape({filters});
  }
  if (!is_zero(zero)) {
    const Value each_zero = by_group(zero.reshape({zero_points}).broadcast({filters}));
    sums = groups == 1 ? sums - each_zero * windows
                       : (by_group(sums) - each_zero * windows.unsqueeze(-1)).reshape(sums.shape());
  }
  return sums.move_axis(-1, 1);
}

}  // namespace tilecast::compose
