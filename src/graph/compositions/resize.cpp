#include "graph/compositions/resize.h"

#include <algorithm>
#include <cmath>

#include "graph/compositions/movement.h"
#include "graph/compositions/products.h"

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

// [input extent, positions]
std::vector<double> filter_weights(const Resampling& how, const std::vector<double>& positions, int64_t extent,
                                   double scale) {
  const double stretch = how.antialias ? std::max(1 / scale, 1.0) : 1;
  const int64_t count = std::ssize(positions);
  std::vector<double> weights(extent * count);
  for (int64_t column = 0; column < count; ++column) {
    const double centre = positions[column];
    double total = 0;
    for (int64_t tap = std::llround(centre - 2 * stretch); tap <= std::llround(centre + 2 * stretch); ++tap) {
      const int64_t row = std::clamp<int64_t>(tap, 0, extent - 1);
      if (how.exclude_outside && row != tap) continue;
      const double weight = filter(how, std::abs(static_cast<double>(tap) - centre) / stretch);
      weights[row * count + column] += weight;
      total += weight;
    }
    for (int64_t row = 0; row < extent; ++row) weights[row * count + column] /= total;
  }
  return weights;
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
  const Shape shape{extent, std::ssize(positions)};
  check_table_size(x.builder(), extent);
  check_table_size(x.builder(), element_count(shape));
  const Value weights = x.with(x.builder().floats({x.format(), shape}, filter_weights(how, positions, extent, scale)));
  return matmul(x.move_axis(axis, -1), weights).move_axis(-1, axis);
}

}  // namespace

Value resize(const Value& x, int64_t axis, int64_t extent, double scale, const Resampling& how) {
  GraphBuilder& builder = x.builder();
  if (extent == 0) return x.slice(axis, 0, 0);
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
