#include "support/scalar_arithmetic.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <type_traits>

#include "support/error.h"

namespace tilecast {
namespace {

[[noreturn]] void undefined(Arithmetic op, Format format) {
  throw InternalError(fmt::format("{} is not defined on {}", info_of(op).name, name_of(format)));
}

template <typename T>
uint64_t integer_power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  uint64_t result = 1;
  uint64_t square = base;
  for (uint64_t bits = exponent; bits != 0; bits >>= 1, square *= square) {
    if ((bits & 1) != 0) result *= square;
  }
  return result;
}

// Sums and products are taken on the bit patterns, where overflow wraps.
template <typename T>
uint64_t compute_integer(Arithmetic op, Format format, T a, T b) {
  using enum Arithmetic;
  const uint64_t a_bits = a;
  const uint64_t b_bits = b;
  const bool by_minus_one = std::is_signed_v<T> && b == static_cast<T>(-1);
  // clang-format off
  switch (op) {
    case Add: return a_bits + b_bits;
    case Sub: return a_bits - b_bits;
    case Mul: return a_bits * b_bits;
    case Div: return b == 0 ? 0 : by_minus_one ? -a_bits : a / b;
    case Rem: return b == 0 || by_minus_one ? 0 : a % b;
    case Pow: return integer_power(a, b);
    case Max: return std::max(a, b);
    case Min: return std::min(a, b);
    case Equal: return a == b;
    case Less: return a < b;
    case LessEqual: return a <= b;
    case And: return a_bits & b_bits;
    case Or: return a_bits | b_bits;
    case Xor: return a_bits ^ b_bits;
    case ShiftLeft: return b_bits < 64 ? a_bits << b_bits : 0;
    case ShiftRight: return b_bits < 64 ? a >> b_bits : 0;
    case Abs: return a > 0 ? a_bits : -a_bits;
    default: undefined(op, format);
  }
  // clang-format on
}

}  // namespace

double compute(Arithmetic op, Format format, double a, double b) {
  using enum Arithmetic;
  // clang-format off
  switch (op) {
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Div: return a / b;
    case Rem: return std::fmod(a, b);
    case Pow: return std::pow(a, b);
    case Max: return std::isnan(b) ? b : std::max(a, b);
    case Min: return std::isnan(b) ? b : std::min(a, b);
    case Equal: return a == b ? 1 : 0;
    case Less: return a < b ? 1 : 0;
    case LessEqual: return a <= b ? 1 : 0;
    case Abs: return std::abs(a);
    case Floor: return std::floor(a);
    case Round: return std::nearbyint(a);
    case Sqrt: return std::sqrt(a);
    case Exp: return std::exp(a);
    case Log: return std::log(a);
    case Tanh: return std::tanh(a);
    case Erf: return std::erf(a);
    case Sigmoid: return 1 / (1 + std::exp(-a));
    case Gelu: return a / 2 * std::erfc(-a / std::numbers::sqrt2);
    case Sin: return std::sin(a);
    case Cos: return std::cos(a);
    case Atan: return std::atan(a);
    default: undefined(op, format);
  }
  // clang-format on
}

int64_t compute(Arithmetic op, Format format, int64_t a, int64_t b) {
  return static_cast<int64_t>(format == Format::U64 ? compute_integer<uint64_t>(op, format, a, b)
                                                    : compute_integer<int64_t>(op, format, a, b));
}

double float_identity(Arithmetic op) {
  if (op == Arithmetic::Max) return -std::numeric_limits<double>::infinity();
  if (op == Arithmetic::Min) return std::numeric_limits<double>::infinity();
  return op == Arithmetic::Mul ? 1 : 0;
}

int64_t integer_identity(Arithmetic op, Format format) {
  if (format == Format::Bool && op == Arithmetic::Max) return 0;
  std::array<std::byte, sizeof(int64_t)> saturated{};
  write_float(format, saturated.data(), float_identity(op));
  return read_integer(format, saturated.data());
}

}  // namespace tilecast
