// Matrix products.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/value.h"

namespace tilecast::compose {

// By NumPy's rules, so either side may be a vector.
Value matmul(const Value& left, const Value& right);
// alpha * left right + beta * addend. With a beta of 0, the addend is not read.
Value gemm(const Value& left, const Value& right, const std::optional<Value>& addend, double alpha, double beta);
// Attention on [N, heads, positions, depth], where k and v may have one head for each group of q's. A Bool mask says
// what takes part, and a float mask is added. With `causal_offset`, query i sees the keys up to i + offset.
Value attention(const Value& q, const Value& k, const Value& v, const std::optional<Value>& mask,
                std::optional<int64_t> causal_offset, double scale);
// By NumPy's rules. Operands are contracted from left to right, each pair by one matmul.
Value einsum(const std::string& equation, const std::vector<Value>& operands);

}  // namespace tilecast::compose
