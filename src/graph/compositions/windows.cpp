#include "graph/compositions/windows.h"

#include <algorithm>
#include <functional>

#include "graph/bounded.h"
#include "graph/compositions/indexing.h"
#include "graph/compositions/math.h"
#include "graph/compositions/movement.h"
#include "graph/elements.h"
#include "graph/rules.h"

namespace tilecast::compose {

using enum Arithmetic;

namespace {

SlidingWindow window_of(const Sliding& sliding) { return {sliding.strides, sliding.dilations, sliding.pads_before}; }

// Takes x channels first, and gives the result channels last.
Value pool(Arithmetic op, const Value& x, const Sliding& sliding, bool round_up) {
  const Value image = x.move_axis(1, -1);
  x.builder().in_layer([&] { check_window(window_of(sliding), sliding.pads_after, sliding.kernel, image.shape()); });
  Shape pads_after = sliding.pads_after;
  for (int64_t axis = 0; round_up && axis < std::ssize(pads_after); ++axis) {
    const int64_t stride = sliding.strides[axis];
    if (stride > 1 && is_bounded(x, axis + 2)) refuse_bounded(x.builder(), "a pool that rounds its size up");
    const int64_t end = sliding.pads_before[axis] + x.extent(axis + 2);
    const int64_t room = end + pads_after[axis] - (sliding.kernel[axis] - 1) * sliding.dilations[axis] - 1;
    const int64_t last_start = ceil_div(room, stride) * stride;
    if (last_start < end) {
      pads_after[axis] += last_start - room;
    } else {
      pads_after[axis] = std::max<int64_t>(pads_after[axis] + last_start - stride - room, 0);
    }
  }
  return x.with(x.builder().pool(op, image, sliding.kernel, window_of(sliding), pads_after));
}

// For each window along one spatial axis, 1 over the number of its taps that count.
Value reciprocal_counts(const Value& x, const Value& sums, const Sliding& sliding, int64_t axis, bool count_padding) {
  if (is_bounded(x, axis + 2) && !count_padding && sliding.pads_after[axis] > 0) {
    const Value ones = bounded(x.scalar(1).broadcast({1, 1, x.extent(axis + 2)}), 2, size_along(x, axis + 2));
    const Sliding own{{sliding.kernel[axis]},
                      {sliding.strides[axis]},
                      {sliding.dilations[axis]},
                      {sliding.pads_before[axis]},
                      {sliding.pads_after[axis]}};
    return along_axis(1 / padded(pool(Add, ones, own, false)).apply(Max, 1), sums, axis + 1);
  }
  const int64_t first = count_padding ? 0 : sliding.pads_before[axis];
  const int64_t end = sliding.pads_before[axis] + x.extent(axis + 2) + (count_padding ? sliding.pads_after[axis] : 0);
  check_table_size(x.builder(), sums.extent(axis + 1));
  std::vector<double> factors;
  for (int64_t window = 0; window < sums.extent(axis + 1); ++window) {
    const auto taps_before = [&](int64_t position) {
      const int64_t distance = std::max<int64_t>(position - window * sliding.strides[axis], 0);
      return std::min(ceil_div(distance, sliding.dilations[axis]), sliding.kernel[axis]);
    };
    factors.push_back(1 / static_cast<double>(std::max<int64_t>(taps_before(end) - taps_before(first), 1)));
  }
  if (std::ranges::adjacent_find(factors, std::not_equal_to<>()) == factors.end()) return x.scalar(factors.at(0));
  return along_axis(x.with(x.builder().floats({x.format(), {std::ssize(factors)}}, factors)), sums, axis + 1);
}

}  // namespace

void check_kernel(const Value& weights, const Sliding& sliding) {
  const Shape shape = weights.shape();
  weights.builder().require(shape.size() > 2 && Shape(shape.begin() + 2, shape.end()) == sliding.kernel,
                            "the weights {} do not have the kernel {}", shape_text(shape), shape_text(sliding.kernel));
}

Value conv(const Value& x, const Value& weights, const std::optional<Value>& bias, const Sliding& sliding,
           int64_t groups) {
  check_kernel(weights, sliding);
  Shape order = axis_range(2, weights.rank());
  order.insert(order.end(), {1, 0});
  const Value image = x.move_axis(1, -1);
  const Value result =
      x.with(x.builder().conv(image, weights.transpose(order), window_of(sliding), sliding.pads_after, groups));
  return (bias ? result + along_axis(*bias, result, -1) : result).move_axis(-1, 1);
}

Value max_pool(const Value& x, const Sliding& sliding, bool round_up) {
  return pool(Max, x, sliding, round_up).move_axis(-1, 1);
}

Value max_pool_positions(const Value& x, const Value& maxima, const Sliding& sliding, bool column_major) {
  check_table_size(x.builder(), element_count(sliding.kernel));
  const int64_t spatial = std::ssize(sliding.kernel);
  const Shape shape = x.shape();
  const Shape strides = dense_strides(shape);
  const Value plane =
      positions_along(x, 0) * static_cast<double>(strides[0]) + positions_along(x, 1) * static_cast<double>(strides[1]);
  Value found = plane.scalar(-1);
  Shape tap(spatial, 0);
  do {
    Value seen = x;
    Value position = plane;
    Value inside = x.scalar(1).convert(Format::Bool);
    for (int64_t at = 0, axis = 2; at < spatial; ++at, ++axis) {
      const int64_t first = tap[at] * sliding.dilations[at];
      const int64_t step = sliding.strides[at];
      seen = seen.pad(axis, sliding.pads_before[at], sliding.pads_after[at] + step)
                 .slice(axis, first, maxima.extent(axis), step);
      const Value along = positions_along(maxima, axis) * static_cast<double>(step) +
                          static_cast<double>(first - sliding.pads_before[at]);
      inside = inside.apply(And, is_inside(along, along.scalar(static_cast<double>(shape[axis]))));
      position = position + along * static_cast<double>(column_major ? element_count(std::span(shape).subspan(2, at))
                                                                     : strides[axis]);
    }
    const Value is_maximum = seen.apply(Equal, maxima).apply(Or, is_nan(seen));
    found = select(is_maximum.apply(And, inside).apply(And, found.apply(Less, 0)), position, found);
  } while (step_index(tap, sliding.kernel));
  return found;
}

Value average_pool(const Value& x, const Sliding& sliding, bool round_up, bool count_padding) {
  const Value sums = pool(Add, x, sliding, round_up);
  Value factors = x.scalar(1);
  for (int64_t axis = 0; axis < std::ssize(sliding.kernel); ++axis) {
    factors = factors * reciprocal_counts(x, sums, sliding, axis, count_padding);
  }
  return (sums * factors).move_axis(-1, 1);
}

Value lp_pool(const Value& x, const Sliding& sliding, bool round_up, double p) {
  return pool(Add, x.apply(Abs).apply(Pow, p), sliding, round_up).apply(Pow, 1 / p).move_axis(-1, 1);
}

}  // namespace tilecast::compose
