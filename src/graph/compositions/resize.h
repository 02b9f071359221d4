// Resampling along one axis. Resizing an image is this once for each axis.
#pragma once

#include <cstdint>

#include "graph/value.h"
#include "host_ops/interpolation.h"

namespace tilecast::compose {

// How a position in the result maps to one in the input. The names and their meanings are ONNX's.
enum class Coordinates : uint8_t {
  HalfPixel,
  HalfPixelSymmetric,
  PytorchHalfPixel,
  TfHalfPixel,
  AlignCorners,
  Asymmetric,
  Crop
};
enum class Sampling : uint8_t { Floor, Ceil, NearestOrFloor, NearestOrCeil, Linear, Cubic };

struct Resampling {
  Coordinates coordinates = Coordinates::HalfPixel;
  Sampling sampling = Sampling::Linear;
  double cubic_coefficient = kUsualCubicCoefficient;
  bool antialias = false;        // widens the filter when shrinking
  bool exclude_outside = false;  // drops taps beyond the edge, instead of reading the edge
  // For Crop: the part to keep as fractions of the axis, and the value beyond the input.
  double crop_start = 0;
  double crop_end = 1;
  double outside = 0;
};

Value resize(const Value& x, int64_t axis, int64_t extent, double scale, const Resampling& how);

}  // namespace tilecast::compose
