// Host ops that read an image at fractional positions which depend on data.
#include <algorithm>
#include <cmath>
#include <limits>

#include "host_ops/interpolation.h"
#include "host_ops/ops.h"

namespace tilecast::host {
namespace {

constexpr std::string_view kReadsScatter = "it reads single elements at positions that depend on data";
constexpr int64_t kMaxSamples = 1 << 12;  // along one side of a bin
constexpr double kFarOutside = 1e15;

struct Tap {
  int64_t position = 0;
  double weight = 1;
};
using Taps = std::vector<Tap>;

// Adds one more axis to positions in a flattened image.
Taps across(const Taps& outer, const Taps& inner, int64_t extent) {
  Taps both;
  for (const Tap& a : outer) {
    for (const Tap& b : inner) both.push_back({a.position * extent + b.position, a.weight * b.weight});
  }
  return both;
}

double weighted_sum(const Array& x, int64_t first, const Taps& taps) {
  double sum = 0;
  for (const Tap& tap : taps) sum += tap.weight * x.real(first + tap.position);
  return sum;
}

struct GridAxis {
  GridInterpolation interpolation;
  GridPadding padding;
  bool align_corners;
  double extent;

  double inside(double at) const {
    if (padding == GridPadding::Zeros) return at;
    if (padding == GridPadding::Reflection) {
      const double low = align_corners ? 0 : -0.5;
      const double span = extent - 1 - 2 * low;
      at = span == 0 ? 0 : low + std::abs(std::remainder(at - low, 2 * span));
    }
    return std::clamp(at, 0.0, extent - 1);
  }

  Taps taps(double normalised) const {
    double at = align_corners ? (normalised + 1) / 2 * (extent - 1) : ((normalised + 1) * extent - 1) / 2;
    at = std::isnan(at) ? -kFarOutside : std::clamp(at, -kFarOutside, kFarOutside);
    Taps found;
    const auto add = [&](double position, double weight) {
      if (position >= 0 && position < extent) found.push_back({static_cast<int64_t>(position), weight});
    };
    if (interpolation != GridInterpolation::Cubic) at = inside(at);
    const double floor = std::floor(at);
    if (interpolation == GridInterpolation::Nearest) {
      add(std::nearbyint(at), 1);
    } else if (interpolation == GridInterpolation::Linear) {
      add(floor, floor + 1 - at);
      add(floor + 1, at - floor);
    } else {
      for (const double step : {-1, 0, 1, 2}) {
        add(inside(floor + step), cubic_weight(std::abs(floor + step - at), kUsualCubicCoefficient));
      }
    }
    return found;
  }
};

Signature check_grid_sample(const Arguments& call) {
  takes(call, 2, 3);
  const Array& x = call.inputs[0];
  const Array& grid = call.inputs[1];
  require(is_float(x.format) && is_float(grid.format), "its operands must be floats");
  require(x.rank() >= 3 && x.rank() <= 8 && x.size() > 0 && grid.rank() == x.rank() && grid.shape[0] == x.shape[0] &&
              grid.shape.back() == x.rank() - 2,
          "a grid of shape {} does not fit an input of shape {}", shape_text(grid.shape), shape_text(x.shape));
  const int64_t taps = int64_t{1} << (whole(call, 0, 0, 2) * (x.rank() - 2));
  whole(call, 1, 0, 2);
  Shape shape(grid.shape.begin(), grid.shape.end() - 1);
  shape.insert(shape.begin() + 1, x.shape[1]);
  constexpr int64_t kPerCoordinate = 12;
  return {{{x.format, shape}}, kPerCoordinate * grid.size() + 2 * taps * checked_size(shape)};
}

void grid_sample(const Arguments& call, std::span<Array> results) {
  const Array& x = call.inputs[0];
  const int64_t axes = x.rank() - 2;
  const int64_t pixels = element_count(std::span(x.shape).subspan(2));
  const int64_t points = element_count(std::span(results[0].shape).subspan(2));
  GridAxis along{static_cast<GridInterpolation>(whole(call, 0, 0, 2)), static_cast<GridPadding>(whole(call, 1, 0, 2)),
                 call.attributes[2] != 0, 0};
  for (int64_t point = 0; point < x.shape[0] * points; ++point) {
    Taps taps(1);
    for (int64_t axis = 0; axis < axes; ++axis) {
      along.extent = static_cast<double>(x.shape[axis + 2]);
      taps = across(taps, along.taps(call.inputs[1].real((point + 1) * axes - 1 - axis)), x.shape[axis + 2]);
    }
    for (int64_t channel = 0; channel < x.shape[1]; ++channel) {
      const int64_t plane = point / points * x.shape[1] + channel;
      results[0].set_real(plane * points + point % points, weighted_sum(x, plane * pixels, taps));
    }
  }
}

Signature check_roi_align(const Arguments& call) {
  takes(call, 3, 6);
  const Array& x = call.inputs[0];
  const Array& regions = call.inputs[1];
  require(is_float(x.format) && is_float(regions.format) && !is_float(call.inputs[2].format),
          "it takes a float image, float regions and integer batch indices");
  require(x.rank() == 4 && x.size() > 0 && regions.shape == Shape{call.inputs[2].size(), 4},
          "regions of shape {} and {} batch indices do not fit an input of shape {}", shape_text(regions.shape),
          call.inputs[2].size(), shape_text(x.shape));
  const Shape shape{regions.shape[0], x.shape[1], whole(call, 0, 1, kMaxElements), whole(call, 1, 1, kMaxElements)};
  // With 0, the number of samples follows each region's size, and is timed as 2 a side.
  const int64_t given = whole(call, 2, 0, kMaxSamples);
  const int64_t samples = given == 0 ? 2 : given;
  return {{{x.format, shape}}, 8 * samples * samples * checked_size(shape)};
}

// One side of a bin. A sample outside the image reads as 0, so it is only counted.
struct BinSide {
  double samples = 0;
  std::vector<Taps> inside;
};

std::vector<BinSide> bins_along(const Arguments& call, int64_t region, int64_t axis) {
  const bool half_pixel = call.attributes[4] != 0;
  const auto edge = [&](int64_t which) {
    return call.inputs[1].real(4 * region + which - axis) * call.attributes[3] - (half_pixel ? 0.5 : 0);
  };
  const double start = edge(1);
  const double bin = (half_pixel ? edge(3) - start : std::max(edge(3) - start, 1.0)) / call.attributes[axis];
  const double samples = call.attributes[2] > 0 ? call.attributes[2] : std::ceil(bin);
  if (!(samples <= kMaxSamples)) fail(ErrorKind::Run, "region {} is too large, or is not a number", region);
  const auto last = static_cast<double>(call.inputs[0].shape[axis + 2] - 1);
  std::vector<BinSide> bins(static_cast<size_t>(call.attributes[axis]), BinSide{std::max(samples, 0.0)});
  for (size_t number = 0; number < bins.size(); ++number) {
    for (int sample = 0; sample < samples; ++sample) {
      const double at = start + bin * (static_cast<double>(number) + (sample + 0.5) / samples);
      if (!(at >= -1 && at <= last + 1)) continue;
      const double inside = std::clamp(at, 0.0, last);
      const double low = std::floor(inside);
      bins[number].inside.push_back({{static_cast<int64_t>(low), low + 1 - inside},
                                     {static_cast<int64_t>(std::min(low + 1, last)), inside - low}});
    }
  }
  return bins;
}

// ONNX takes the maximum over the weighted corners, not over the interpolated samples.
double pool(const Array& x, int64_t first, const std::vector<Taps>& inside, double samples, bool maximum) {
  if (inside.empty()) return 0;
  double sum = 0;
  double most = static_cast<double>(inside.size()) < samples ? 0 : -std::numeric_limits<double>::infinity();
  for (const Taps& taps : inside) {
    sum += weighted_sum(x, first, taps);
    for (const Tap& tap : taps) most = std::max(most, tap.weight * x.real(first + tap.position));
  }
  return maximum ? most : sum / samples;
}

void roi_align(const Arguments& call, std::span<Array> results) {
  const Array& x = call.inputs[0];
  const Shape& shape = results[0].shape;
  const int64_t bins = shape[2] * shape[3];
  for (int64_t region = 0; region < shape[0]; ++region) {
    const int64_t image = from_front(call.inputs[2].words[region], x.shape[0]);
    const auto rows = bins_along(call, region, 0);
    const auto columns = bins_along(call, region, 1);
    for (int64_t bin = 0; bin < bins; ++bin) {
      const BinSide& down = rows[bin / shape[3]];
      const BinSide& along = columns[bin % shape[3]];
      std::vector<Taps> inside;
      for (const Taps& row : down.inside) {
        for (const Taps& column : along.inside) inside.push_back(across(row, column, x.shape[3]));
      }
      for (int64_t channel = 0; channel < shape[1]; ++channel) {
        const int64_t first = (image * shape[1] + channel) * x.shape[2] * x.shape[3];
        results[0].set_real((region * shape[1] + channel) * bins + bin,
                            pool(x, first, inside, down.samples * along.samples, call.attributes[5] != 0));
      }
    }
  }
}

}  // namespace

const Definition kGridSample{"grid_sample", kReadsScatter, check_grid_sample, grid_sample};
const Definition kRoiAlign{"roi_align", kReadsScatter, check_roi_align, roi_align};

}  // namespace tilecast::host
