// What each Arithmetic does to single numbers. Convert and Select are not here: they only move them.
#pragma once

#include <cstdint>

#include "support/arithmetic.h"
#include "support/format.h"

namespace tilecast {

constexpr bool is_comparison(Arithmetic op) {
  return op == Arithmetic::Equal || op == Arithmetic::Less || op == Arithmetic::LessEqual;
}

// `format` is the operands'. An operation with one source ignores `b`.
double compute(Arithmetic op, Format format, double a, double b);
int64_t compute(Arithmetic op, Format format, int64_t a, int64_t b);

// The result of reducing no elements.
double float_identity(Arithmetic op);
int64_t integer_identity(Arithmetic op, Format format);

}  // namespace tilecast
