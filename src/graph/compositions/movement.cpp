#include "graph/compositions/movement.h"

#include <algorithm>
#include <cmath>

#include "graph/bounded.h"
#include "graph/compositions/live_axes.h"
#include "graph/elements.h"
#include "graph/rules.h"

namespace tilecast::compose {

namespace {

constexpr size_t kMaxJoinedSlices = 6;

// The indices, cut into evenly spaced runs.
std::vector<Shape> regular_runs(const Shape& indices) {
  std::vector<Shape> runs(1);
  for (const int64_t index : indices) {
    const Shape& run = runs.back();
    if (run.size() >= 2 && index - run.back() != run[1] - run[0]) runs.emplace_back();
    runs.back().push_back(index);
  }
  return runs;
}

// Whether the indices take every one of `extent` elements equally often, in order.
bool repeats_each(const Shape& indices, int64_t extent) {
  if (indices.empty() || extent == 0 || std::ssize(indices) % extent != 0) return false;
  const int64_t times = std::ssize(indices) / extent;
  int64_t at = 0;
  return std::ranges::all_of(indices, [&](int64_t index) { return index == at++ / times; });
}

void check_amounts(const Value& x, const Shape& before, const Shape& after) {
  x.builder().require(std::ssize(before) == x.rank() && std::ssize(after) == x.rank(),
                      "padding needs two amounts for each of the {} axes", x.rank());
  for (const Shape* amounts : {&before, &after}) {
    for (const int64_t amount : *amounts) {
      x.builder().require(amount >= -kMaxElements && amount <= kMaxElements, "cannot pad by {}", amount);
    }
  }
}

// Applies only the negative amounts.
Value crop(Value x, const Shape& before, const Shape& after) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t start = std::max<int64_t>(-before[axis], 0);
    x = is_bounded(x, axis) ? slice_between(x, axis, start, after[axis] < 0 ? after[axis] : x.extent(axis), 1)
                            : x.slice(axis, start, x.extent(axis) - start + std::min<int64_t>(after[axis], 0));
  }
  return x;
}

Shape positive_part(Shape amounts) {
  for (int64_t& amount : amounts) amount = std::max<int64_t>(amount, 0);
  return amounts;
}

Value surround(Value x, const Shape& before, const Shape& after, const Value& fill) {
  if (const std::optional<Constant> contents = x.builder().contents(fill)) {
    const double number = read_floats(*contents)[0];
    const bool is_exact = is_float(x.format()) || std::abs(number) < 0x1p53;
    if (is_exact) return x.with(x.builder().pad(x, before, after, number));
  }
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    x = concat({fill.broadcast(x.shape_with(axis, before[axis])), x, fill.broadcast(x.shape_with(axis, after[axis]))},
               axis);
  }
  return x;
}

int64_t border_source(int64_t position, int64_t extent, Border border) {
  if (border == Border::Edge || extent == 1) return std::clamp<int64_t>(position, 0, extent - 1);
  const int64_t period = border == Border::Wrap ? extent : 2 * (extent - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase;
}

void check_blocks(const Value& x, int64_t block) {
  x.builder().require(x.rank() == 4 && block >= 1 && block <= kMaxWindowStep,
                      "blocks of {} do not fit an image of shape {}", block, shape_text(x.shape()));
}

// From (N, depth..., H, W) to (N, C, H, row, W, column).
Shape block_order(bool channels_outermost) {
  return channels_outermost ? Shape{0, 1, 4, 2, 5, 3} : Shape{0, 3, 4, 1, 5, 2};
}

}  // namespace

void check_table_size(const GraphBuilder& builder, int64_t count) {
  if (count > kMaxTableElements) {
    builder.refuse(ErrorKind::Unsupported,
                   fmt::format("it needs a table of {} numbers, and the limit is {}", count, kMaxTableElements));
  }
}

Value iota(GraphBuilder& builder, int64_t count) {
  check_table_size(builder, count);
  const Shape values = axis_range(0, count);
  return {builder, builder.integers({Format::I64, {std::ssize(values)}}, {values.begin(), values.end()})};
}

Value along_axis(const Value& vector, const Value& x, int64_t axis) {
  Shape shape(x.rank() - x.axis(axis), 1);
  shape[0] = x.extent(axis);
  return vector.reshape(shape);
}

Value positions_along(const Value& x, int64_t axis) { return along_axis(iota(x.builder(), x.extent(axis)), x, axis); }

Value flip(const Value& x, int64_t axis) {
  if (is_bounded(x, axis)) return slice_between(x, axis, -1, -x.extent(axis) - 1, -1);
  return x.slice(axis, x.extent(axis) - 1, x.extent(axis), -1);
}

Value slice_between(const Value& x, int64_t axis, int64_t start, int64_t stop, int64_t step) {
  x.builder().require(step != 0, "a slice's step cannot be 0");
  const int64_t extent = x.extent(axis);
  if (extent == 0) return x;
  step = std::clamp(step, -extent, extent);
  if (is_bounded(x, axis)) return slice_live(x, axis, x.indices({start}), x.indices({stop}), step);
  const int64_t highest = step > 0 ? extent : extent - 1;
  start = std::clamp<int64_t>(start < 0 ? start + extent : start, 0, highest);
  stop = std::clamp<int64_t>(stop < 0 ? stop + extent : stop, step > 0 ? 0 : -1, highest);
  const int64_t distance = std::max<int64_t>(step > 0 ? stop - start : start - stop, 0);
  return x.slice(axis, start, ceil_div(distance, std::abs(step)), step);
}

Value take(const Value& x, int64_t axis, const Shape& indices) {
  axis = x.axis(axis);
  if (repeats_each(indices, x.extent(axis))) {
    const Value spread = x.unsqueeze(axis + 1);
    return spread.broadcast(spread.shape_with(axis + 1, std::ssize(indices) / x.extent(axis)))
        .reshape(x.shape_with(axis, std::ssize(indices)));
  }
  const std::vector<Shape> runs = regular_runs(indices);
  if (runs.size() > kMaxJoinedSlices) return x.gather(x.indices(indices), axis);
  std::vector<Value> parts;
  for (const Shape& run : runs) parts.push_back(x.gather(x.indices(run), axis));
  return concat(parts, axis);
}

Value tile(const Value& x, const Shape& repeats) {
  x.builder().require(std::ssize(repeats) == x.rank(), "tiling needs one count for each of the {} axes", x.rank());
  Value result = x;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    if (is_bounded(x, axis) && repeats[axis] > 0) {
      const Value size = size_along(x, axis);
      result = pick(result, count_to(size * real(repeats[axis])).apply(Arithmetic::Rem, size), axis);
      continue;
    }
    const Value single = result.unsqueeze(axis);
    const Value copies = single.broadcast(single.shape_with(axis, repeats[axis]));
    result = copies.reshape(result.shape_with(axis, x.extent(axis) * repeats[axis]));
  }
  return result;
}

Value pad_with(const Value& x, const Shape& before, const Shape& after, const Value& fill) {
  check_amounts(x, before, after);
  return crop(surround(x, positive_part(before), positive_part(after), fill.reshape({})), before, after);
}

Value pad_border(const Value& x, const Shape& before, const Shape& after, Border border) {
  check_amounts(x, before, after);
  const Shape front = positive_part(before);
  const Shape back = positive_part(after);
  Value result = crop(x, before, after);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t extent = result.extent(axis);
    if (front[axis] == 0 && back[axis] == 0) continue;
    x.builder().require(extent > 0, "an empty axis has no border to pad with");
    check_table_size(x.builder(), front[axis] + extent + back[axis]);
    if (is_bounded(result, axis)) {
      result = pad_border_live(result, axis, front[axis], back[axis], border);
      continue;
    }
    Shape indices = axis_range(-front[axis], extent + back[axis]);
    for (int64_t& index : indices) index = border_source(index, extent, border);
    result = take(result, axis, indices);
  }
  return result;
}

Value depth_to_space(const Value& x, int64_t block, bool channels_outermost) {
  check_blocks(x, block);
  const Shape image{x.extent(0), x.extent(1) / block / block, x.extent(2), block, x.extent(3), block};
  const Shape order = block_order(channels_outermost);
  return x.reshape(permuted(image, inverse_order(order)))
      .transpose(order)
      .reshape({image[0], image[1], image[2] * block, image[4] * block});
}

Value space_to_depth(const Value& x, int64_t block, bool channels_outermost) {
  check_blocks(x, block);
  const Shape image{x.extent(0), x.extent(1), x.extent(2) / block, block, x.extent(3) / block, block};
  return x.reshape(image)
      .transpose(inverse_order(block_order(channels_outermost)))
      .reshape({image[0], image[1] * block * block, image[2], image[4]});
}

}  // namespace tilecast::compose
