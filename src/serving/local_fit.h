// Estimates some values at a point from their samples at other points: a plane that fits the nearest samples best.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

namespace tilecast::serving {

inline constexpr size_t kCoordinates = 4;
// All are positive, and ratios matter more than differences.
using Point = std::array<double, kCoordinates>;

struct Sample {
  Point point{};
  std::vector<double> values;
};

// The logarithm of the largest ratio between their coordinates.
double distance(const Point& a, const Point& b);

class LocalFit {
 public:
  // There must be a sample. Along a direction in which none differs, the plane is level.
  LocalFit(std::span<const Sample> samples, const Point& centre);

  double value(size_t nth, const Point& point) const;

 private:
  using Terms = std::array<double, kCoordinates + 1>;

  Terms terms(const Point& point) const;

  Point centre_;
  std::vector<Terms> factors_;  // for each value
};

}  // namespace tilecast::serving
