#include "graph/compositions/on_host.h"

#include <algorithm>
#include <limits>

#include "graph/bounded.h"
#include "graph/host_ops.h"

namespace tilecast::compose {
namespace {

template <typename... Numbers>
std::vector<double> attributes(Numbers... numbers) {
  return {static_cast<double>(numbers)...};
}

// For an op that treats the slices along an axis one by one.
Value bounded_like(const Value& result, const Value& x, int64_t axis) {
  return bounded_axis(x) == axis ? bounded(result, axis, size_along(x, axis)) : result;
}

// Leaves any other bound in place, for the host op to refuse.
Value zeroed_along(const Value& x, int64_t axis) { return bounded_axis(x) == axis ? padded(x, x.scalar(0)) : x; }

}  // namespace

std::array<Value, 2> top_k(const Value& x, int64_t k, int64_t axis, bool largest) {
  x.builder().require(k >= 0 && k <= x.extent(axis), "k is {}, but the axis has {} elements", k, x.extent(axis));
  // Padding must come last, and NaN sorts above every number.
  const Value whole = !largest && is_float(x.format())
                          ? padded(x, x.scalar(std::numeric_limits<double>::quiet_NaN()))
                          : neutrally_padded(x, largest ? Arithmetic::Max : Arithmetic::Min);
  const Value rows = whole.move_axis(axis, -1);
  const std::vector<Value> found = host_op("top_k", {rows}, attributes(k, largest));
  const auto restored = [&](const Value& part) {
    const std::optional<int64_t> other = bounded_axis(x);
    const Value result = part.move_axis(-1, axis);
    return other && other != x.axis(axis) ? bounded_like(result, x, *other) : result;
  };
  return {restored(found[0]), restored(found[1])};
}

Value non_zero(const Value& x) {
  const std::vector<Value> found = host_op("non_zero", {padded(x, x.scalar(0))});
  return bounded(found[0], 1, found[1]);
}

Value compress(const Value& x, const Value& condition, int64_t axis) {
  x.builder().require(condition.rank() == 1, "the condition must have one axis, but has {}", condition.rank());
  return x.gather(non_zero(condition).squeeze(0), axis);
}

std::array<Value, 4> unique(const Value& x, int64_t axis, bool sorted) {
  const Value slices = x.move_axis(axis, 0);
  const Value rows = slices.reshape({slices.extent(0), element_count(slices.shape_with(0, 1))});
  const std::vector<Value> found = host_op("unique", {rows}, attributes(sorted));
  const Value& count = found[4];
  return {bounded(found[0].reshape(slices.shape()).move_axis(0, axis), axis, count), bounded(found[1], 0, count),
          found[2], bounded(found[3], 0, count)};
}

Value scatter_elements(const Value& x, const Value& indices, const Value& updates, int64_t axis, Arithmetic reduction) {
  return host_op("scatter_elements", {x, indices, updates}, attributes(reduction, x.axis(axis)))[0];
}

Value scatter_slices(const Value& x, const Value& indices, const Value& updates, Arithmetic reduction) {
  Shape places = indices.shape();
  const int64_t coordinates = indices.extent(-1);
  places.pop_back();
  Shape shape = updates.shape();
  x.builder().require(shape.size() >= places.size() && std::equal(places.begin(), places.end(), shape.begin()),
                      "updates of shape {} do not fit indices of shape {}", shape_text(shape),
                      shape_text(indices.shape()));
  shape.insert(shape.erase(shape.begin(), shape.begin() + std::ssize(places)), element_count(places));
  const Value list = indices.reshape({shape[0], coordinates});
  return host_op("scatter_slices",
                 {x, zeroed_along(list, 0), zeroed_along(updates.reshape(shape), 0), size_along(list, 0)},
                 attributes(reduction))[0];
}

Value non_max_suppression(const Value& boxes, const Value& scores, int64_t most_per_class, const Value& max_overlap,
                          const Value& min_score, bool centred) {
  const std::vector<Value> found =
      host_op("non_max_suppression", {padded(boxes), neutrally_padded(scores, Arithmetic::Max), max_overlap, min_score},
              attributes(std::clamp<int64_t>(most_per_class, 0, scores.extent(-1)), centred));
  return bounded(found[0], 0, found[1]);
}

Value roi_align(const Value& x, const Value& regions, const Value& images, const std::array<int64_t, 2>& bins,
                int64_t samples, double scale, bool half_pixel, bool maximum) {
  const Value pooled = host_op("roi_align", {x, zeroed_along(regions, 0), zeroed_along(images, 0)},
                               attributes(bins[0], bins[1], samples, scale, half_pixel, maximum))[0];
  return bounded_like(pooled, regions, 0);
}

Value grid_sample(const Value& x, const Value& grid, GridInterpolation interpolation, GridPadding padding,
                  bool align_corners) {
  return host_op("grid_sample", {x, grid}, attributes(interpolation, padding, align_corners))[0];
}

Value determinant(const Value& x) { return host_op("determinant", {x})[0]; }

}  // namespace tilecast::compose
