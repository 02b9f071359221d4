#include "graph/compositions/live_axes.h"

#include <algorithm>
#include <cmath>

#include "graph/bounded.h"
#include "graph/compositions/indexing.h"
#include "graph/elements.h"

namespace tilecast::compose {
namespace {

using enum Arithmetic;

Value clamped(const Value& x, const Value& least, const Value& most) { return x.apply(Max, least).apply(Min, most); }

int64_t most_of(const Value& size) {
  const double most = ends_of(as_size(size)).most;
  size.builder().require(most <= real(kMaxBound), "a size has no bound");
  return std::max<int64_t>(std::llround(most), 0);
}

// For indices that are known to lie in the live part.
Value gather_inside(const Value& x, const Value& indices, int64_t axis) {
  Counts counts;
  for (const auto& [own, count] : counts_of(x)) {
    if (own != axis) counts.emplace(own + (own > axis ? indices.rank() - 1 : 0), count);
  }
  for (const auto& [own, count] : counts_of(indices)) counts.emplace(axis + own, count);
  return bounded(padded(x).gather(padded(indices, indices.scalar(0)), axis), counts);
}

// Empty unless a view of the whole tensor has these sizes.
std::optional<Value> reshape_in_place(const Value& x, const std::vector<Value>& sizes) {
  Shape shape;
  std::optional<size_t> varying;
  for (const Value& size : sizes) {
    if (!known_size(size)) varying = shape.size();
    shape.push_back(known_size(size) ? most_of(size) : std::max<int64_t>(most_of(size), 2));
  }
  // An axis can be longer than its count needs.
  const int64_t others = varying ? element_count(shape) / shape[*varying] : 0;
  if (others > 0) shape[*varying] = element_count(x.shape()) / others;
  if (element_count(shape) != element_count(x.shape())) return std::nullopt;
  try {
    const Value view = x.reshape(shape);
    Counts counts;
    for (int64_t axis = 0; axis < view.rank(); ++axis) {
      if (is_bounded(view, axis) == known_size(sizes[axis]).has_value()) return std::nullopt;
      if (!is_bounded(view, axis)) continue;
      if (counts_of(view).size() > 1 && !are_equal(size_along(view, axis), sizes[axis])) return std::nullopt;
      counts.emplace(axis, agreed_size(size_along(view, axis), sizes[axis]));
    }
    return bounded(view, counts);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    return std::nullopt;
  }
}

Value product_of(const Value& x, const std::vector<Value>& sizes) {
  Value product = x.indices({1}).reshape({});
  for (const Value& size : sizes) product = as_size(product * size);
  return product;
}

// The axes that both shapes end in stay whole rows.
Value reshape_by_gather(const Value& x, std::vector<Value> from, std::vector<Value> to) {
  Shape table;
  while (!from.empty() && !to.empty() && known_size(from.back()) && known_size(from.back()) == known_size(to.back())) {
    table.insert(table.begin(), most_of(to.back()));
    from.pop_back();
    to.pop_back();
  }
  const Value total = product_of(x, from);
  const Value fits = total.apply(Equal, product_of(x, to));
  Value place = checked_size(total.scalar(0), fits);
  for (const Value& size : to) {
    place = place.unsqueeze(-1) * size + count_to(known_size(size) ? size : checked_size(size, fits));
  }
  Value row = place.scalar(0);
  int64_t rows = 1;
  for (int64_t axis = std::ssize(from) - 1; axis >= 0; --axis) {
    row = row + place.apply(Rem, from[axis]) * real(rows);
    place = place / from[axis];
    rows *= x.extent(axis);
  }
  table.insert(table.begin(), rows);
  return gather_inside(padded(x).reshape(table), row, 0);
}

Value border_sources(const Value& positions, const Value& size, Border border) {
  const Value last = (size - 1).apply(Max, 0);
  if (border == Border::Edge) return clamped(positions, last.scalar(0), last);
  const Value period = (border == Border::Wrap ? size : last * 2).apply(Max, 1);
  const Value phase = (positions.apply(Rem, period) + period).apply(Rem, period);
  return select(phase.apply(LessEqual, last), phase, period - phase);
}

// A scale of 1 / 300 in fp32 stands for that fraction.
Value scaled_size(const Value& size, double scale) {
  if (scale == std::floor(scale)) return as_size(size * scale);
  const double divisor = std::round(1 / scale);
  const bool is_fraction = scale * divisor >= 1 && static_cast<float>(1 / divisor) == static_cast<float>(scale);
  return as_size(is_fraction ? size / divisor : size.convert(Format::F32) * scale);
}

Value source_positions(const Value& from, const Value& size, std::optional<double> scale, const Resampling& how) {
  const Value at = count_to(size).convert(Format::F32);
  const Value to = size.convert(Format::F32);
  const Value factor = scale ? to.scalar(*scale) : to / from;
  const Value half_pixel = (at + 0.5) / factor - 0.5;
  switch (how.coordinates) {
    case Coordinates::HalfPixelSymmetric:
      return half_pixel + (from - to / factor) / 2;
    case Coordinates::PytorchHalfPixel:
      return select(size.apply(LessEqual, 1), at.scalar(0), half_pixel);
    case Coordinates::TfHalfPixel:
      return (at + 0.5) / factor;
    case Coordinates::AlignCorners:
      return at * (from - 1) / (to - 1).apply(Max, 1);
    case Coordinates::Asymmetric:
      return at / factor;
    default:
      return half_pixel;
  }
}

Value nearest(const Value& position, Sampling sampling) {
  if (sampling == Sampling::Floor) return position.apply(Floor);
  if (sampling == Sampling::NearestOrCeil) return (position + 0.5).apply(Floor);
  return 0 - ((sampling == Sampling::Ceil ? 0 : 0.5) - position).apply(Floor);
}

}  // namespace

Value count_to(const Value& count) {
  const Value size = as_size(as_size(count).apply(Max, 0));
  return bounded(iota(count.builder(), most_of(size)), 0, size);
}

Value pick(const Value& x, const Value& indices, int64_t axis) {
  axis = x.axis(axis);
  if (!is_bounded(x, axis)) return gather_inside(x, indices, axis);
  const Value count = size_along(x, axis);
  const Interval ends = ends_of(indices);
  if (ends.least >= 0 && ends.most < ends_of(count).least) return gather_inside(x, indices, axis);
  const Value position = from_front(indices, count);
  return gather_inside(x, select(is_inside(position, count), position, count.scalar(real(x.extent(axis)))), axis);
}

Value slice_live(const Value& x, int64_t axis, const Value& start, const Value& stop, int64_t step) {
  x.builder().require(step != 0, "a slice's step cannot be 0");
  axis = x.axis(axis);
  const int64_t extent = x.extent(axis);
  if (extent == 0) return x;
  step = std::clamp(step, -extent, extent);
  const Value size = size_along(x, axis);
  const auto place = [&](const Value& given, double least) {
    const std::optional<int64_t> known = known_size(given);
    const Value from_start = known ? size.scalar(real(std::clamp(*known, -extent - 1, extent))) : as_size(given);
    const Value position = select(from_start.apply(Less, 0), from_start + size, from_start);
    return as_size(clamped(position, size.scalar(least), step > 0 ? size : size - 1));
  };
  // A start beyond the real end leaves nothing, so it need not be clamped to that.
  const int64_t fixed = step > 0 ? std::min(known_size(start).value_or(-1), extent) : -1;
  const Value first = fixed >= 0 ? size.scalar(real(fixed)) : place(start, 0);
  const Value last = place(stop, step > 0 ? 0 : -1);
  const double stride = real(std::abs(step));
  Value count = as_size(((step > 0 ? last - first : first - last).apply(Max, 0) + (stride - 1)) / stride);
  if (fixed < 0) {
    count = count.apply(Min, real(ceil_div(extent, std::abs(step))));
    return gather_inside(x, first + count_to(count) * real(step), axis);
  }
  const Value part = slice_between(padded_along(x, {axis}), axis, fixed, extent, step);
  return refitted(part, axis, count.apply(Min, real(part.extent(axis))));
}

Value reshape_live(const Value& x, const std::vector<std::optional<Value>>& sizes) {
  std::vector<Value> from;
  for (int64_t axis = 0; axis < x.rank(); ++axis) from.push_back(size_along(x, axis));
  // Equal sizes cancel, which keeps the one that is left out simple.
  std::vector<Value> above = from;
  std::vector<Value> below;
  for (const std::optional<Value>& size : sizes) {
    if (!size) continue;
    const auto same = std::ranges::find_if(above, [&](const Value& own) { return are_equal(own, *size); });
    same != above.end() ? static_cast<void>(above.erase(same)) : below.push_back(as_size(*size));
  }
  std::vector<Value> to;
  for (const std::optional<Value>& size : sizes) {
    to.push_back(as_size(size ? *size : product_of(x, above) / product_of(x, below).apply(Max, 1)));
  }
  const std::optional<Value> view = reshape_in_place(x, to);
  return view ? *view : reshape_by_gather(x, from, to);
}

Value pad_border_live(const Value& x, int64_t axis, int64_t before, int64_t after, Border border) {
  axis = x.axis(axis);
  const Value size = size_along(x, axis);
  const Value whole = padded(x);
  const auto rows = [&](const Value& positions) { return whole.gather(border_sources(positions, size, border), axis); };
  Value result = before > 0 ? concat({rows(x.indices(axis_range(-before, 0))), whole}, axis) : whole;
  if (after > 0) {
    const Value beyond = size + iota(x.builder(), after);
    result = x.with(x.builder().scatter(result.pad(axis, 0, after), beyond + real(before), rows(beyond), axis));
  }
  Counts counts = counts_of(x);
  counts.at(axis) = size + real(before + after);
  return bounded(result, counts);
}

Value resize_live(const Value& x, int64_t axis, std::optional<double> scale, const std::optional<Value>& size,
                  const Resampling& how) {
  axis = x.axis(axis);
  if (how.antialias || how.coordinates == Coordinates::Crop || how.sampling == Sampling::Cubic ||
      (how.sampling == Sampling::Linear && !is_float(x.format()))) {
    refuse_bounded(x.builder(), "a cubic, cropping or antialiased resize");
  }
  x.builder().require(!scale || (*scale > 0 && *scale <= real(kMaxBound)), "cannot resize by a scale of {}",
                      scale.value_or(0));
  const Value from = size_along(x, axis);
  const Value to = scale ? scaled_size(from, *scale) : as_size(size.value());
  const Value last = as_size((from - 1).apply(Max, 0));
  if (scale && most_of(to) > 0 &&
      (how.coordinates == Coordinates::HalfPixel || how.coordinates == Coordinates::Asymmetric)) {
    // The taps are those of the whole tensor, once its padding repeats the edge.
    const bool stays_inside = how.coordinates == Coordinates::Asymmetric && how.sampling == Sampling::Floor;
    const Value whole =
        stays_inside ? padded(x) : padded(padded_along(x, {axis}, padded(x).gather(last.reshape({1}), axis)));
    Counts counts = counts_of(x);
    counts.insert_or_assign(axis, to);
    return bounded(resize(whole, axis, most_of(to), *scale, how), counts);
  }
  const Value position = source_positions(from.convert(Format::F32), to, scale, how);
  const auto tap = [&](const Value& at) {
    return gather_inside(x, clamped(at.convert(Format::I64), last.scalar(0), last), axis);
  };
  if (how.sampling != Sampling::Linear) return tap(nearest(position, how.sampling));
  const Value low = position.apply(Floor);
  Shape shape(x.rank() - axis, 1);
  shape[0] = position.extent(0);
  const Value weight = (position - low).convert(x.format()).reshape(shape);
  return tap(low) * (1 - weight) + tap(low + 1) * weight;
}

}  // namespace tilecast::compose
