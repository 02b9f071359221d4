#include "graph/compositions/products.h"

#include <cmath>

namespace tilecast::compose {

Value matmul(const Value& left, const Value& right) {
  Value result = left.with(left.builder().matmul(left.rank() == 1 ? left.unsqueeze(0) : left,
                                                 right.rank() == 1 ? right.unsqueeze(1) : right));
  if (left.rank() == 1) result = result.squeeze(-2);
  return right.rank() == 1 ? result.squeeze(-1) : result;
}

Value gemm(const Value& left, const Value& right, const std::optional<Value>& addend, double alpha, double beta) {
  const auto times = [](const Value& x, double factor) {
    if (!is_float(x.format()) && factor != std::trunc(factor)) {
      x.builder().refuse(ErrorKind::Unsupported, fmt::format("integers cannot be scaled by {}", factor));
    }
    return factor == 1 ? x : x * factor;
  };
  const Value product = times(matmul(left, right), alpha);
  return addend && beta != 0 ? product + times(*addend, beta).broadcast(product.shape()) : product;
}

}  // namespace tilecast::compose
