// Determinants, by elimination with partial pivoting.
#include <algorithm>
#include <cmath>

#include "host_ops/ops.h"

namespace tilecast::host {
namespace {

Signature check_determinant(const Arguments& call) {
  takes(call, 1, 0);
  const Array& x = call.inputs[0];
  require(is_float(x.format) && x.rank() >= 2 && x.shape.back() == x.shape[x.rank() - 2],
          "it takes square matrices of floats, but the shape is {}", shape_text(x.shape));
  return {{{x.format, Shape(x.shape.begin(), x.shape.end() - 2)}}, 2 * x.size() * x.shape.back() / 3};
}

double eliminate(std::vector<std::vector<double>> rows) {
  double product = 1;
  for (size_t column = 0; column < rows.size(); ++column) {
    const auto pivot = std::ranges::max_element(rows.begin() + static_cast<int64_t>(column), rows.end(), {},
                                                [&](const auto& row) { return std::abs(row[column]); });
    if (&*pivot != &rows[column]) product = -product;
    pivot->swap(rows[column]);
    if (rows[column][column] == 0) return 0;
    product *= rows[column][column];
    for (size_t row = column + 1; row < rows.size(); ++row) {
      const double factor = rows[row][column] / rows[column][column];
      for (size_t at = column; at < rows.size(); ++at) rows[row][at] -= factor * rows[column][at];
    }
  }
  return product;
}

void determinant(const Arguments& call, std::span<Array> results) {
  const Array& x = call.inputs[0];
  std::vector rows(x.shape.back(), std::vector<double>(x.shape.back()));
  int64_t next = 0;
  for (int64_t matrix = 0; matrix < results[0].size(); ++matrix) {
    for (auto& row : rows) std::ranges::generate(row, [&] { return x.real(next++); });
    results[0].set_real(matrix, eliminate(rows));
  }
}

}  // namespace

const Definition kDeterminant{"determinant", "its pivots depend on data", check_determinant, determinant};

}  // namespace tilecast::host
