// Along an axis, the taps that write to positions which are equal modulo the stride form a *phase*. A phase is a plain
// convolution of the input, so no zeros are put between pixels or between taps, and none are multiplied.
#include "graph/compositions/transposed_windows.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "graph/bounded.h"
#include "graph/compositions/movement.h"
#include "graph/rules.h"

namespace tilecast::compose {
namespace {

// Along one axis. Phase p has the taps p, p + count, p + 2 * count...
struct Phases {
  Phases(const Sliding& sliding, int64_t axis)
      : stride(sliding.strides[axis]),
        dilation(sliding.dilations[axis]),
        count(std::min(stride / std::gcd(stride, dilation), sliding.kernel[axis])),
        taps(ceil_div(sliding.kernel[axis], count)),
        longer(sliding.kernel[axis] - (taps - 1) * count),
        spacing(dilation / std::gcd(stride, dilation)) {}

  int64_t stride;
  int64_t dilation;
  int64_t count;
  int64_t taps;  // of the first `longer` phases; the others have one fewer
  int64_t longer;
  int64_t spacing;  // between a phase's taps, in input positions
};

void check_sliding(const Value& x, const Sliding& sliding, const Shape& image) {
  const size_t spatial = sliding.kernel.size();
  x.builder().in_layer([&] {
    check_window({sliding.strides, sliding.dilations, Shape(spatial)}, sliding.kernel, image);
    check_shape(sliding.strides);
  });
  x.builder().require(sliding.pads_before.size() == spatial && sliding.pads_after.size() == spatial,
                      "padding needs two amounts for each of the {} spatial axes", spatial);
}

Value merge_with_next(const Value& x, int64_t axis) {
  Shape shape = x.shape_with(axis, x.extent(axis) * x.extent(axis + 1));
  shape.erase(shape.begin() + axis + 1);
  return x.reshape(shape);
}

// Dilated phases come in another order, and some start whole strides later.
Value sort_phases(const Value& x, int64_t axis, const Phases& phases) {
  const int64_t count = x.extent(axis + 1);
  const int64_t latest = (count - 1) * phases.dilation / phases.stride;
  std::map<int64_t, int64_t> by_place;
  for (int64_t phase = 0; phase < count; ++phase) by_place[phase * phases.dilation % phases.stride] = phase;
  std::vector<Value> parts;
  int64_t filled = 0;
  for (const auto& [place, phase] : by_place) {
    const int64_t delay = phase * phases.dilation / phases.stride;
    parts.push_back(x.slice(axis + 1, phase, 1).pad(axis, delay, latest - delay).pad(axis + 1, place - filled, 0));
    filled = place + 1;
  }
  return concat(parts, axis + 1);
}

// Merges an axis of positions m with the next, of phases p, into one of m * stride + p * dilation. Gaps hold zeros.
Value interleave(const Value& x, int64_t axis, const Phases& phases) {
  const Value sorted = phases.dilation == 1 ? x : sort_phases(x, axis, phases);
  return merge_with_next(sorted.pad(axis + 1, 0, phases.stride - sorted.extent(axis + 1)), axis);
}

// Cuts the pads from an axis of the full result, which may have zeros after its end.
Value trim(const Value& x, int64_t axis, const Sliding& sliding, int64_t spatial_axis, int64_t positions) {
  const int64_t length = (positions - 1) * sliding.strides[spatial_axis] +
                         (sliding.kernel[spatial_axis] - 1) * sliding.dilations[spatial_axis] + 1;
  Shape before(x.rank());
  Shape after(x.rank());
  before[axis] = -sliding.pads_before[spatial_axis];
  after[axis] = length - sliding.pads_after[spatial_axis] - x.extent(axis);
  return pad_with(x, before, after, x.scalar(0));
}

// From weights [(taps, phases)..., C / groups, groups, O / groups] to [N, (positions, phases)..., groups, O / groups].
Value convolve_phases(const Value& image, const Value& weights, const std::vector<Phases>& axes) {
  const int64_t spatial = std::ssize(axes);
  const int64_t groups = weights.extent(-2);
  SlidingWindow window{.strides = Shape(spatial, 1)};
  Shape pads_after, weights_order, filters, result_order{0};
  Shape phases{groups};
  for (int64_t axis = 0; axis < spatial; ++axis) {
    window.dilations.push_back(axes[axis].spacing);
    window.pads_before.push_back((weights.extent(2 * axis) - 1) * axes[axis].spacing);
    pads_after.push_back((axes[axis].taps - 1) * axes[axis].spacing);  // so that all phases are equally long
    weights_order.push_back(2 * axis);
    filters.push_back(weights.extent(2 * axis));
    phases.push_back(weights.extent(2 * axis + 1));
    result_order.insert(result_order.end(), {1 + axis, 2 + spatial + axis});
  }
  phases.push_back(weights.extent(-1));
  weights_order.insert(weights_order.end(), {2 * spatial, 2 * spatial + 1});
  for (int64_t axis = 0; axis < spatial; ++axis) weights_order.push_back(2 * axis + 1);
  weights_order.push_back(2 * spatial + 2);
  filters.insert(filters.end(), {weights.extent(-3), element_count(phases)});
  result_order.insert(result_order.end(), {1 + spatial, 2 + 2 * spatial});

  const Value result = image.with(
      image.builder().conv(image, weights.transpose(weights_order).reshape(filters), window, pads_after, groups));
  Shape split = result.shape();
  split.pop_back();
  split.insert(split.end(), phases.begin(), phases.end());
  return result.reshape(split).transpose(result_order);
}

// Phases with equally many taps share a convolution, so each axis from `axis` on at most doubles their number.
Value convolve_by_length(const Value& image, const Value& weights, const std::vector<Phases>& axes, int64_t axis) {
  if (axis == std::ssize(axes)) return convolve_phases(image, weights, axes);
  const Phases& phases = axes[axis];
  const int64_t at = 2 * axis;
  const auto convolve = [&](int64_t first, int64_t count, int64_t taps) {
    const Value own = weights.slice(at, taps - 1, taps, -1).slice(at + 1, first, count);
    return convolve_by_length(image, own, axes, axis + 1);
  };
  std::vector<Value> parts{convolve(0, phases.longer, phases.taps)};
  if (phases.longer < phases.count) {
    parts.push_back(convolve(phases.longer, phases.count - phases.longer, phases.taps - 1));
  }
  return concat(parts, at + 2);
}

}  // namespace

Value conv_transpose(const Value& x, const Value& weights, const std::optional<Value>& bias, const Sliding& sliding,
                     int64_t groups) {
  check_kernel(weights, sliding);
  check_sliding(x, sliding, x.shape());
  x.builder().require(groups > 0 && weights.extent(0) % groups == 0, "{} groups do not divide {} channels", groups,
                      weights.extent(0));
  const int64_t spatial = std::ssize(sliding.kernel);
  std::vector<Phases> axes;
  Shape split{groups, weights.extent(0) / groups, weights.extent(1)};
  Shape spare{0, 0};
  for (int64_t axis = 0; axis < spatial; ++axis) {
    const Phases& phases = axes.emplace_back(sliding, axis);
    split.insert(split.end(), {phases.taps, phases.count});
    spare.push_back(phases.count - phases.longer);
  }
  Shape order = axis_range(3, std::ssize(split));
  order.insert(order.end(), {1, 0, 2});
  const Value filters =
      pad_with(weights, Shape(spare.size()), spare, weights.scalar(0)).reshape(split).transpose(order);

  if (is_bounded(x, 1)) refuse_bounded(x.builder(), "a convolution of so many channels");
  const Value image = hidden_padding(x.move_axis(1, -1), axis_range(1, spatial + 1), Arithmetic::Add);
  Value result = convolve_by_length(image, filters, axes, 0);
  for (int64_t axis = 0; axis < spatial; ++axis) result = interleave(result, axis + 1, axes[axis]);
  result = merge_with_next(result, spatial + 1);
  for (int64_t axis = 0; axis < spatial; ++axis) result = trim(result, axis + 1, sliding, axis, x.extent(axis + 2));
  result = (bias ? result + along_axis(*bias, result, -1) : result).move_axis(-1, 1);
  Counts counts = counts_of(x);
  for (auto& [axis, count] : counts) {
    if (axis == 0) continue;
    const int64_t stride = sliding.strides[axis - 2];
    count = (count * real(stride) + real(result.extent(axis) - x.extent(axis) * stride)).apply(Arithmetic::Max, 0);
  }
  return bounded(result, counts);
}

Value overlap_add(const Value& blocks, const Sliding& sliding) {
  const int64_t spatial = std::ssize(sliding.kernel);
  check_sliding(blocks, sliding, Shape(spatial + 2, 1));
  Value image = blocks;
  for (int64_t axis = 0; axis < spatial; ++axis) {
    const Phases phases(sliding, axis);
    const int64_t at = 1 + spatial;  // of the positions, once their taps are behind them
    const Value taps = image.move_axis(2, at + 1);
    const int64_t last_start = (phases.taps - 1) * phases.spacing;
    std::optional<Value> sum;
    for (int64_t tap = 0; tap < phases.taps; ++tap) {
      const int64_t count = tap + 1 < phases.taps ? phases.count : phases.longer;
      const Value term = taps.slice(at + 1, tap * phases.count, count)
                             .pad(at, tap * phases.spacing, last_start - tap * phases.spacing)
                             .pad(at + 1, 0, phases.count - count);
      sum = sum ? *sum + term : term;
    }
    image = trim(interleave(sum.value(), at, phases), at, sliding, axis, taps.extent(at));
  }
  return image;
}

}  // namespace tilecast::compose
