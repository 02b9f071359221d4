// Number formats, and the scalar conversions that define them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tilecast {

// Executables store these numbers: add at the end only.
// Dlf16 has 1 sign, 6 exponent (bias 31) and 9 fraction bits. Exponent 63 holds the infinities and NaN. It has no
// subnormals (they flush to zero), and finite values beyond its range saturate. F16 and Bf16 overflow to infinity.
// Bool is one byte, 0 or 1. F8 is E4M3: it has subnormals and NaN but no infinities, and saturates at 448.
// I4Low and I4High are one half of a byte each, signed. So are F4Low and F4High, in E2M1: 0, 0.5, 1, 1.5, 2, 3, 4 and
// 6, with a sign. Writing a half clears the other. E8M0 is a byte b that stands for 2^(b - 127), or for NaN if it is
// 255.
// clang-format off
enum class Format : uint8_t {
  F32, F16, Bf16, Dlf16, F64, I8, U8, I16, U16, I32, U32, I64, U64, Bool, F8, I4Low, I4High, F4Low, F4High, E8M0
};
// clang-format on
inline constexpr int kFormatCount = static_cast<int>(Format::E8M0) + 1;

constexpr bool is_float(Format format) {
  return format <= Format::F64 || format == Format::F8 || format >= Format::F4Low;
}
constexpr bool is_half_byte(Format format) { return format >= Format::I4Low && format <= Format::F4High; }
constexpr Format high_half(Format low) { return low == Format::I4Low ? Format::I4High : Format::F4High; }
// The formats in which only the vector unit reads weights and their scales.
constexpr bool needs_unpacking(Format format) { return format >= Format::I4Low; }

constexpr int64_t size_bytes(Format format) {
  switch (format) {
    case Format::I8:
    case Format::U8:
    case Format::Bool:
    case Format::F8:
    case Format::I4Low:
    case Format::I4High:
    case Format::F4Low:
    case Format::F4High:
    case Format::E8M0:
      return 1;
    case Format::F32:
    case Format::I32:
    case Format::U32:
      return 4;
    case Format::F64:
    case Format::I64:
    case Format::U64:
      return 8;
    default:
      return 2;
  }
}

// "f32", "dlf16", "i64", "bool" and so on.
std::string_view name_of(Format format);
std::optional<Format> parse_format(std::string_view name);
// As users name a precision or the storage of weights: "int8", "fp8", "int4" and "fp4", or else as above.
std::string_view precision_name(Format format);
std::optional<Format> parse_precision(std::string_view name);

double largest_finite(Format format);

// One element at any alignment, in any format. Floats round to nearest, ties to even. A float becomes an integer by
// truncation, saturating, with NaN as 0; an integer narrows by wrapping; anything non-zero is a true Bool.
// U64 travels through int64_t as its bit pattern.
double read_float(Format format, const std::byte* element);
int64_t read_integer(Format format, const std::byte* element);
void write_float(Format format, std::byte* element, double value);
void write_integer(Format format, std::byte* element, int64_t value);

}  // namespace tilecast
