// How an image is read between its pixels. The graph's compositions and the host ops share this.
#pragma once

#include <cstdint>

namespace tilecast {

// Executables store these numbers: add at the end only.
enum class GridInterpolation : uint8_t { Nearest, Linear, Cubic };
enum class GridPadding : uint8_t { Zeros, Border, Reflection };

inline constexpr double kUsualCubicCoefficient = -0.75;

// The weight of a pixel at this distance, in cubic convolution with the coefficient `a`.
constexpr double cubic_weight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

}  // namespace tilecast
