#include "serving/local_fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tilecast::serving {
namespace {

constexpr size_t kTerms = kCoordinates + 1;
// Samples nearer than this weigh about the same, which evens out their roughness.
constexpr double kNear = 0.15;
// What a slope costs, as a share of all weight: it settles those that the samples leave open.
constexpr double kRidge = 1e-6;

using Vector = std::array<double, kTerms>;
using Matrix = std::array<Vector, kTerms>;

// The matrix is positive definite, so elimination needs no pivoting.
Vector solve(Matrix matrix, Vector right) {
  for (size_t pivot = 0; pivot < kTerms; ++pivot) {
    for (size_t row = 0; row < kTerms; ++row) {
      if (row == pivot) continue;
      const double factor = matrix[row][pivot] / matrix[pivot][pivot];
      for (size_t column = pivot; column < kTerms; ++column) matrix[row][column] -= factor * matrix[pivot][column];
      right[row] -= factor * right[pivot];
    }
  }
  for (size_t row = 0; row < kTerms; ++row) right[row] /= matrix[row][row];
  return right;
}

}  // namespace

double distance(const Point& a, const Point& b) {
  double ratio = 1;
  for (size_t axis = 0; axis < kCoordinates; ++axis) ratio = std::max({ratio, a[axis] / b[axis], b[axis] / a[axis]});
  return std::log(ratio);
}

LocalFit::LocalFit(std::span<const Sample> samples, const Point& centre)
    : centre_(centre), factors_(samples.front().values.size()) {
  Matrix normal{};
  for (const Sample& sample : samples) {
    const double apart = distance(sample.point, centre);
    const double weight = std::pow(apart * apart + kNear * kNear, -2);
    const Terms at = terms(sample.point);
    for (size_t row = 0; row < kTerms; ++row) {
      for (size_t column = 0; column < kTerms; ++column) normal[row][column] += weight * at[row] * at[column];
      for (size_t nth = 0; nth < factors_.size(); ++nth) factors_[nth][row] += weight * at[row] * sample.values[nth];
    }
  }
  for (size_t slope = 1; slope < kTerms; ++slope) normal[slope][slope] += kRidge * normal[0][0];
  for (Terms& factors : factors_) factors = solve(normal, factors);
}

double LocalFit::value(size_t nth, const Point& point) const {
  const Terms at = terms(point);
  return std::inner_product(at.begin(), at.end(), factors_[nth].begin(), 0.0);
}

LocalFit::Terms LocalFit::terms(const Point& point) const {
  Terms at{1};
  for (size_t axis = 0; axis < kCoordinates; ++axis) at[axis + 1] = point[axis] / centre_[axis] - 1;
  return at;
}

}  // namespace tilecast::serving
