#include "graph/compositions/windows.h"

#include <algorithm>
#include <functional>

#include "graph/compositions/indexing.h"
#include "graph/compositions/math.h"
#include "graph/compositions/movement.h"
#include "graph/elements.h"
#include "graph/rules.h"

namespace tilecast::compose {

using enum Arithmetic;

namespace {

SlidingWindow window_of(const Sliding& sliding) { return {sliding.strides, sliding.dilations, sliding.pads_before}; }

void check_kernel(const Value& weights, const Sliding& sliding) {
  const Shape shape = weights.shape();
  weights.builder().require(shape.size() > 2 && Shape(shape.begin() + 2, shape.end()) == sliding.kernel,
                            "the weights {} do not have the kernel {}", shape_text(shape), shape_text(sliding.kernel));
}

// Takes x channels first, and gives the result channels last.
Value pool(Arithmetic op, const Value& x, const Sliding& sliding, bool round_up) {
  const Value image = x.move_axis(1, -1);
  x.builder().in_layer([&] { check_window(window_of(sliding), sliding.pads_after, sliding.kernel, image.shape()); });
  Shape pads_after = sliding.pads_after;
  for (int64_t axis = 0; round_up && axis < std::ssize(pads_after); ++axis) {
    const int64_t stride = sliding.strides[axis];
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

// Puts `gap` zeros between neighbours along the axis.
Value dilate(const Value& x, int64_t axis, int64_t gap) {
  const int64_t length = x.extent(axis) * (gap + 1);
  return x.unsqueeze(axis + 1).pad(axis + 1, 0, gap).reshape(x.shape_with(axis, length)).slice(axis, 0, length - gap);
}

// Weights [O * strides..., C / groups, taps...] of a plain convolution that gives all the phases of a transposed one.
Value phase_weights(Value weights, const Sliding& sliding, int64_t groups) {
  const int64_t spatial = std::ssize(sliding.kernel);
  Shape split{groups, weights.extent(0) / groups, weights.extent(1)};
  Shape phases_first{0, 2};
  Shape taps_last{1};
  Shape result{groups * weights.extent(1) * element_count(sliding.strides), split[1]};
  for (int64_t axis = 0; axis < spatial; ++axis) {
    if (sliding.dilations[axis] > 1) weights = dilate(weights, axis + 2, sliding.dilations[axis] - 1);
    const int64_t stride = sliding.strides[axis];
    const int64_t taps = ceil_div(weights.extent(axis + 2), stride);
    weights = weights.pad(axis + 2, 0, taps * stride - weights.extent(axis + 2));
    split.insert(split.end(), {taps, stride});
    taps_last.push_back(3 + 2 * axis);
    phases_first.push_back(4 + 2 * axis);
    result.push_back(taps);
  }
  phases_first.insert(phases_first.end(), taps_last.begin(), taps_last.end());
  weights = weights.reshape(split).transpose(phases_first).reshape(result);
  for (int64_t axis = 0; axis < spatial; ++axis) weights = flip(weights, axis + 2);
  return weights;
}

// [N, O * strides..., spatial...] to [N, O, spatial * strides...]
Value interleave_phases(const Value& x, const Shape& strides) {
  const int64_t spatial = std::ssize(strides);
  Shape result{x.extent(0), x.extent(1) / element_count(strides)};
  Shape split = result;
  split.insert(split.end(), strides.begin(), strides.end());
  Shape order{0, 1};
  for (int64_t axis = 0; axis < spatial; ++axis) {
    split.push_back(x.extent(axis + 2));
    order.insert(order.end(), {2 + spatial + axis, 2 + axis});
    result.push_back(x.extent(axis + 2) * strides[axis]);
  }
  return x.reshape(split).transpose(order).reshape(result);
}

}  // namespace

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

// Output positions that are equal modulo the stride form one phase, which is a plain convolution of the input. So no
// zeros are put between the input's pixels, and none are multiplied.
Value conv_transpose(const Value& x, const Value& weights, const std::optional<Value>& bias, const Sliding& sliding,
                     int64_t groups) {
  check_kernel(weights, sliding);
  GraphBuilder& builder = x.builder();
  const size_t spatial = sliding.kernel.size();
  builder.in_layer([&] {
    check_window({sliding.strides, sliding.dilations, Shape(spatial)}, sliding.kernel, x.shape());
    check_shape(sliding.strides);
  });
  builder.require(groups > 0 && weights.extent(0) % groups == 0, "{} groups do not divide {} channels", groups,
                  weights.extent(0));
  builder.require(sliding.pads_before.size() == spatial && sliding.pads_after.size() == spatial,
                  "padding needs two amounts for each of the {} spatial axes", spatial);

  const Value filters = phase_weights(weights, sliding, groups);
  Sliding full{.strides = Shape(spatial, 1), .dilations = Shape(spatial, 1)};
  for (int64_t axis = 2; axis < filters.rank(); ++axis) {
    full.kernel.push_back(filters.extent(axis));
    full.pads_before.push_back(filters.extent(axis) - 1);
  }
  full.pads_after = full.pads_before;
  const Value whole = interleave_phases(conv(x, filters, std::nullopt, full, groups), sliding.strides);

  Shape before{0, 0};
  Shape after{0, 0};
  for (int64_t axis = 0; axis < std::ssize(sliding.kernel); ++axis) {
    const int64_t length =
        (x.extent(axis + 2) - 1) * sliding.strides[axis] + (sliding.kernel[axis] - 1) * sliding.dilations[axis] + 1;
    before.push_back(-sliding.pads_before[axis]);
    after.push_back(length - sliding.pads_after[axis] - whole.extent(axis + 2));
  }
  const Value result = pad_with(whole, before, after, x.scalar(0));
  return bias ? result + along_axis(*bias, result, 1) : result;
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
