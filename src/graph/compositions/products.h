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
// By NumPy's rules. Operands are contracted from left to right, each pair by one matmul.
Value einsum(const std::string& equation, const std::vector<Value>& operands);

}  // namespace tilecast::compose
