#include "graph/compositions/on_host.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "graph/bounded.h"
#include "graph/compositions/indexing.h"
#include "graph/compositions/live_axes.h"
#include "graph/host_ops.h"
#include "graph/queries.h"

namespace tilecast::compose {
namespace {

template <typename... Numbers>
std::vector<double> attributes(Numbers... numbers) {
  return {static_cast<double>(numbers)...};
}

// For an op that treats the slices along an axis one by one.
Value bounded_like(const Value& result, const Value& x, int64_t axis) {
  return is_bounded(x, axis) ? bounded(result, axis, size_along(x, axis)) : result;
}

// Leaves any other bound in place, for the host op to refuse.
Value zeroed_along(const Value& x, int64_t axis) { return padded_along(x, {axis}, x.scalar(0)); }

// The list that the indices repeat along all their other axes, if they do.
std::optional<Value> repeated_list(const Value& indices, int64_t axis) {
  const GraphBuilder& builder = indices.builder();
  ValueId source = padded(indices);
  const auto repeats = [&](const Node& node) {
    return is_any_of<primitive::Broadcast>(node) ||
           (is_any_of<primitive::Reshape>(node) && builder.type(node.inputs[0]) == node.type);
  };
  while (repeats(builder.node(source))) source = builder.node(source).inputs[0];
  const Value list = indices.with(source);
  const int64_t own = axis - indices.rank() + list.rank();
  if (own < 0 || list.extent(own) != indices.extent(axis) || element_count(list.shape()) != list.extent(own))
    return std::nullopt;
  return bounded(list.reshape({list.extent(own)}), 0, size_along(indices, axis));
}

// The host only works out which update each row takes, so the rows stay on the device.
Value scatter_rows(const Value& x, const Value& list, const Value& updates, int64_t axis) {
  const Value none = bounded(list.convert(Format::I64).scalar(-1).broadcast({x.extent(axis)}), 0, size_along(x, axis));
  const Value sources = scatter_slices(none, list.unsqueeze(1), count_to(size_along(list, 0)), Arithmetic::Convert);
  const Value rows = padded_along(updates, {axis}).gather(sources.apply(Arithmetic::Max, 0), axis);
  return select(along_axis(sources.apply(Arithmetic::Less, 0), x, axis), x, rows);
}

// Indices into an axis's live part as those of the whole axis. One out of range stays so.
Value within(const Value& indices, const Value& x, int64_t axis) {
  const Value size = size_along(x, axis);
  const Value position = from_front(indices, size);
  return select(is_inside(position, size), position, size.scalar(real(x.extent(axis) + 1)));
}

}  // namespace

std::array<Value, 2> top_k(const Value& x, int64_t k, int64_t axis, bool largest) {
  x.builder().require(k >= 0 && k <= x.extent(axis), "k is {}, but the axis has {} elements", k, x.extent(axis));
  // Padding must come last, and NaN sorts above every number.
  const Value whole = padded(!largest && is_float(x.format())
                                 ? padded_along(x, {axis}, x.scalar(std::numeric_limits<double>::quiet_NaN()))
                                 : neutrally_padded(x, {axis}, largest ? Arithmetic::Max : Arithmetic::Min));
  const Value rows = whole.move_axis(axis, -1);
  const std::vector<Value> found = host_op("top_k", {rows}, attributes(k, largest));
  Counts counts = counts_of(x);
  counts.erase(x.axis(axis));
  return {bounded(found[0].move_axis(-1, axis), counts), bounded(found[1].move_axis(-1, axis), counts)};
}

Value non_zero(const Value& x) {
  const std::vector<Value> found = host_op("non_zero", {padded(x, x.scalar(0))});
  return bounded(found[0], 1, found[1]);
}

Value compress(const Value& x, const Value& condition, int64_t axis) {
  x.builder().require(condition.rank() == 1, "the condition must have one axis, but has {}", condition.rank());
  return pick(x, non_zero(condition).squeeze(0), axis);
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
  axis = x.axis(axis);
  const auto scatter = [&](const Value& into, const Value& places, const Value& news) {
    return host_op("scatter_elements", {into, places, news}, attributes(reduction, axis))[0];
  };
  if (!bounded_axis(x) && !bounded_axis(indices)) return scatter(x, indices, updates);
  x.builder().require(indices.rank() == x.rank() && updates.rank() == x.rank(), "the operands' ranks differ");
  const bool writes_rows = reduction == Arithmetic::Convert && indices.shape_with(axis, 1) == x.shape_with(axis, 1) &&
                           counts_of(padded_along(indices, {axis})).empty();
  if (const std::optional<Value> list = writes_rows ? repeated_list(indices, axis) : std::nullopt) {
    return scatter_rows(x, *list, updates, axis);
  }
  // The padding writes to a spare slice at the end, which no real index can name.
  const Value places = within(indices, x, axis);
  const Value longer =
      scatter(padded(x).pad(axis, 0, 1), padded(places, places.scalar(real(x.extent(axis)))), padded(updates));
  return bounded(longer.slice(axis, 0, x.extent(axis)), counts_of(x));
}

Value scatter_slices(const Value& x, const Value& indices, const Value& updates, Arithmetic reduction) {
  const int64_t listed = indices.rank() - 1;
  const int64_t coordinates = indices.extent(-1);
  const auto fits = [&](int64_t axis) {
    return is_bounded(indices, axis) || indices.extent(axis) == updates.extent(axis);
  };
  x.builder().require(
      coordinates <= x.rank() && updates.rank() >= listed && std::ranges::all_of(axis_range(0, listed), fits),
      "updates of shape {} do not fit indices of shape {}", shape_text(updates.shape()), shape_text(indices.shape()));
  const auto as_rows = [&](const Value& value) {
    Shape shape = value.shape();
    const int64_t rows = element_count(std::span(shape).first(listed));
    shape.insert(shape.erase(shape.begin(), shape.begin() + listed), rows);
    if (!bounded_axis(value)) return value.reshape(shape);
    std::vector<std::optional<Value>> sizes(1);
    for (int64_t axis = listed; axis < value.rank(); ++axis) sizes.emplace_back(size_along(value, axis));
    return reshape_live(value, sizes);
  };
  Value list = as_rows(indices);
  const Value rows = as_rows(updates);
  const Value count = agreed_size(size_along(list, 0), size_along(rows, 0));
  if (bounded_axis(x)) {
    std::vector<Value> columns;
    for (int64_t axis = 0; axis < coordinates; ++axis) columns.push_back(within(list.slice(1, axis, 1), x, axis));
    list = concat(columns, 1);
  }
  const Value news = with_extent(padded(rows, rows.scalar(0)), 0, list.extent(0));
  return bounded(host_op("scatter_slices", {padded(x), zeroed_along(list, 0), news, count}, attributes(reduction))[0],
                 counts_of(x));
}

Value non_max_suppression(const Value& boxes, const Value& scores, int64_t most_per_class, const Value& max_overlap,
                          const Value& min_score, bool centred) {
  const std::vector<Value> found = host_op(
      "non_max_suppression",
      {padded(boxes), neutrally_padded(scores, axis_range(0, scores.rank()), Arithmetic::Max), max_overlap, min_score},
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
