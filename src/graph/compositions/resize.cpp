#include "graph/compositions/resize.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "graph/bounded.h"
#include "graph/compositions/movement.h"

namespace tilecast::compose {

namespace {

bool filters(const Resampling& how) { return how.sampling == Sampling::Linear || how.sampling == Sampling::Cubic; }

// A scale that was given in fp32 picks pixels by a division in fp32: in double, 11 / 1.1f falls short of 10.
double unscaled(const Resampling& how, double position, double scale) {
  return !filters(how) && static_cast<float>(scale) == scale ? static_cast<float>(position / scale) : position / scale;
}

double source_position(const Resampling& how, double position, double from, double to, double scale) {
  const double half_pixel = unscaled(how, position + 0.5, scale) - 0.5;
  switch (how.coordinates) {
    case Coordinates::HalfPixel:
      return half_pixel;
    case Coordinates::HalfPixelSymmetric:
      return half_pixel + (from - to / scale) / 2;
    case Coordinates::PytorchHalfPixel:
      return to > 1 ? half_pixel : 0;
    case Coordinates::TfHalfPixel:
      return half_pixel + 0.5;
    case Coordinates::AlignCorners:
      return to > 1 ? position * (from - 1) / (to - 1) : 0;
    case Coordinates::Asymmetric:
      return unscaled(how, position, scale);
    case Coordinates::Crop:
      break;
  }
  const double span = (how.crop_end - how.crop_start) * (from - 1);
  return how.crop_start * (from - 1) + (to > 1 ? position * span / (to - 1) : span / 2);
}

// A scale that is a ratio of sizes is inexact, which must not tip a position that lies on a pixel or between two.
double snapped(double position) {
  const double nearest_half = std::round(position * 2) / 2;
  return std::abs(position - nearest_half) < 1e-9 ? nearest_half : position;
}

double nearest(Sampling sampling, double position) {
  if (sampling == Sampling::Floor) return std::floor(position);
  if (sampling == Sampling::Ceil) return std::ceil(position);
  // Rounding in fp32 can move a tie by a last bit.
  constexpr double kTie = 0.5 + 1e-6;
  return sampling == Sampling::NearestOrFloor ? std::ceil(position - kTie) : std::floor(position + kTie);
}

double filter(const Resampling& how, double distance) {
  return how.sampling == Sampling::Linear ? std::max(1 - distance, 0.0) : cubic_weight(distance, how.cubic_coefficient);
}

// Each result is a weighted sum of `taps` neighbouring pixels. Those beyond an edge stand for the edge.
struct Filter {
  int64_t taps = 0;
  Shape firsts;
  std::vector<double> weights;  // [results, taps]
};

// Beyond this, the taps do not fit one fused op.
constexpr int64_t kMaxSummedTaps = 4;

Filter filter_for(const Value& x, int64_t axis, const std::vector<double>& positions, double scale,
                  const Resampling& how) {
  const double stretch = how.antialias ? std::max(1 / scale, 1.0) : 1;
  const double radius = (how.sampling == Sampling::Linear ? 1 : 2) * stretch;
  const int64_t extent = x.extent(axis);
  Filter result{.taps = static_cast<int64_t>(std::ceil(2 * radius))};
  check_table_size(x.builder(), result.taps);
  check_table_size(x.builder(), result.taps * std::ssize(positions));
  for (const double centre : positions) {
    const int64_t first = result.firsts.emplace_back(std::llround(std::floor(centre - radius)) + 1);
    double total = 0;
    for (int64_t tap = first; tap < first + result.taps; ++tap) {
      const bool is_dropped = how.exclude_outside && (tap < 0 || tap >= extent);
      total += result.weights.emplace_back(
          is_dropped ? 0 : filter(how, std::abs(static_cast<double>(tap) - centre) / stretch));
    }
    for (double& weight : std::span(result.weights).last(result.taps)) weight /= total;
  }
  return result;
}

// With a whole factor, the results form *cells* of `size` that read the same pixels, each `step` after the one before.
struct Cells {
  int64_t size = 1;
  int64_t step = 1;
  int64_t skipped = 0;  // results that the first cell lacks
};

std::optional<Cells> find_cells(const Shape& firsts) {
  const auto second = std::ranges::find_if(firsts, [&](int64_t first) { return first != firsts[0]; });
  if (second == firsts.end()) return Cells{.size = std::ssize(firsts)};
  const auto third = std::find_if(second, firsts.end(), [&](int64_t first) { return first != *second; });
  Cells cells{.size = std::max(second - firsts.begin(), third - second), .step = *second - firsts[0]};
  cells.skipped = cells.size - (second - firsts.begin());
  for (int64_t at = 0; at < std::ssize(firsts); ++at) {
    if (firsts[at] != firsts[0] + (at + cells.skipped) / cells.size * cells.step) return std::nullopt;
  }
  return cells.step > 0 ? std::optional(cells) : std::nullopt;
}

// Gives the table's axes the place of `axis` in x.
Value placed(const Value& table, const Value& x, int64_t axis) {
  Shape shape = table.shape();
  shape.resize(shape.size() + x.rank() - axis - 1, 1);
  return table.reshape(shape);
}

// Every tap is a view, so nothing is gathered.
Value filter_cells(const Value& x, int64_t axis, const Value& weights, int64_t first, const Cells& cells) {
  const int64_t results = weights.extent(0);
  const int64_t count = ceil_div(cells.skipped + results, cells.size);
  Shape rows = axis_range(first, first + (count - 1) * cells.step + weights.extent(1));
  for (int64_t& row : rows) row = std::clamp<int64_t>(row, 0, x.extent(axis) - 1);
  const Value pixels = take(x, axis, rows);
  const Value by_cell = weights.pad(0, cells.skipped, count * cells.size - cells.skipped - results);
  std::optional<Value> sum;
  for (int64_t tap = 0; tap < weights.extent(1); ++tap) {
    const Value term = pixels.slice(axis, tap, count, cells.step).unsqueeze(axis + 1) *
                       placed(by_cell.slice(1, tap, 1).reshape({count, cells.size}), x, axis);
    sum = sum ? *sum + term : term;
  }
  return sum.value().reshape(x.shape_with(axis, count * cells.size)).slice(axis, cells.skipped, results);
}

Value apply_filter(const Value& x, int64_t axis, const Filter& filter) {
  const Shape table{std::ssize(filter.firsts), filter.taps};
  const Value weights = x.with(x.builder().floats({x.format(), table}, filter.weights));
  const std::optional<Cells> cells = filter.taps <= kMaxSummedTaps ? find_cells(filter.firsts) : std::nullopt;
  if (cells) return filter_cells(x, axis, weights, filter.firsts[0], *cells);
  Shape rows;
  for (const int64_t first : filter.firsts) {
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      rows.push_back(std::clamp<int64_t>(first + tap, 0, x.extent(axis) - 1));
    }
  }
  const Value windows = x.gather(x.indices(rows).reshape(table), axis);
  if (filter.taps > kMaxSummedTaps) {
    return (windows * placed(weights, x, axis)).reduce(Arithmetic::Add, {axis + 1}).squeeze(axis + 1);
  }
  std::optional<Value> sum;
  for (int64_t tap = 0; tap < filter.taps; ++tap) {
    const Value term = windows.slice(axis + 1, tap, 1) * placed(weights.slice(1, tap, 1), x, axis);
    sum = sum ? *sum + term : term;
  }
  return sum.value().squeeze(axis + 1);
}

Value sample(const Value& x, int64_t axis, const std::vector<double>& positions, double scale, const Resampling& how) {
  const int64_t extent = x.extent(axis);
  const bool on_pixels =
      std::ranges::all_of(positions, [](double position) { return position == std::floor(position); });
  if (!filters(how) || (on_pixels && !(how.antialias && scale < 1))) {
    Shape indices;
    for (const double position : positions) {
      indices.push_back(std::clamp<int64_t>(std::llround(nearest(how.sampling, position)), 0, extent - 1));
    }
    return take(x, axis, indices);
  }
  if (!is_float(x.format())) x.builder().refuse(ErrorKind::Unsupported, "only floats can be interpolated");
  return apply_filter(x, x.axis(axis), filter_for(x, axis, positions, scale, how));
}

}  // namespace

Value resize(const Value& x, int64_t axis, int64_t extent, double scale, const Resampling& how) {
  GraphBuilder& builder = x.builder();
  if (extent == 0) return x.slice(axis, 0, 0);
  if (is_bounded(x, axis)) refuse_bounded(builder, "this resize");
  const auto from = static_cast<double>(x.extent(axis));
  builder.require(
      extent > 0 && std::isfinite(scale) && scale * from >= 0.5 && std::isfinite(how.crop_end - how.crop_start),
      "cannot resize {} elements to {} by a scale of {}", from, extent, scale);
  check_table_size(builder, extent);
  std::vector<double> positions;
  Shape inside;
  for (int64_t at = 0; at < extent; ++at) {
    const double position =
        snapped(source_position(how, static_cast<double>(at), from, static_cast<double>(extent), scale));
    const bool is_inside = how.coordinates != Coordinates::Crop || (position >= 0 && position <= from - 1);
    positions.push_back(is_inside ? position : 0);
    inside.push_back(is_inside ? 1 : 0);
  }
  Value result = sample(x, axis, positions, scale, how);
  if (std::ranges::count(inside, 0) == 0) return result;
  return select(along_axis(x.indices(inside).convert(Format::Bool), result, axis), result, x.scalar(how.outside));
}

}  // namespace tilecast::compose
