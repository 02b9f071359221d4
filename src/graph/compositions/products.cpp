#include "graph/compositions/products.h"

#include <cmath>
#include <limits>

#include "graph/compositions/movement.h"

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

Value attention(const Value& q, const Value& k, const Value& v, const std::optional<Value>& mask,
                std::optional<int64_t> causal_offset, double scale) {
  GraphBuilder& builder = q.builder();
  const int64_t groups = k.extent(1);
  builder.require(q.rank() == 4 && groups > 0 && q.extent(1) % groups == 0,
                  "the heads of the keys {} do not divide those of the queries {}", shape_text(k.shape()),
                  shape_text(q.shape()));
  const Value masked = q.scalar(-std::numeric_limits<double>::infinity());
  std::optional<Value> bias;
  if (mask) bias = mask->format() == Format::Bool ? select(*mask, q.scalar(0), masked) : mask->convert(q.format());
  if (causal_offset) {
    const Value newest = positions_along(q, -2) + static_cast<double>(*causal_offset);
    bias = select(iota(builder, k.extent(-2)).apply(Arithmetic::LessEqual, newest), bias.value_or(q.scalar(0)), masked);
  }
  if (groups == q.extent(1)) return q.with(builder.attention(q, k, v, bias, scale));
  // With the groups on an axis of their own, sharing a head is a broadcast and not a copy.
  const auto grouped = [&](const Value& x) {
    return x.reshape({x.extent(0), groups, q.extent(1) / groups, x.extent(2), x.extent(3)});
  };
  if (bias) bias = grouped(bias->broadcast(q.shape_with(-1, k.extent(-2))));
  const Value queries = grouped(q);
  const Value keys = k.unsqueeze(2);
  return q.with(builder.attention(queries, keys, v.unsqueeze(2), bias, scale)).reshape(q.shape_with(-1, v.extent(-1)));
}

}  // namespace tilecast::compose
