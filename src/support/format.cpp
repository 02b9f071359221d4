#include "support/format.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace tilecast {
namespace {

constexpr std::array<std::string_view, kFormatCount> kNames = {
    "f32", "f16", "bf16", "dlf16", "f64", "i8",    "u8",     "i16",   "u16",    "i32",
    "u32", "i64", "u64",  "bool",  "f8",  "i4low", "i4high", "f4low", "f4high", "e8m0"};
constexpr int kDoubleFractionBits = 52;
constexpr int kDoubleBias = 1023;

// A 16-bit float: the sign, then the exponent, then the fraction.
struct ShortFloat {
  static constexpr uint16_t kSign = 0x8000;
  int fraction_bits;
  bool ieee;  // has subnormals, and overflows to infinity

  int bias() const { return (1 << (14 - fraction_bits)) - 1; }
  uint16_t unit() const { return static_cast<uint16_t>(1 << fraction_bits); }
  uint16_t infinity() const { return kSign - unit(); }
};

ShortFloat layout_of(Format format) {
  if (format == Format::Dlf16) return {9, false};
  return {format == Format::F16 ? 10 : 7, true};
}

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + kDoubleBias) << kDoubleFractionBits);
}

double widen(ShortFloat layout, uint16_t bits) {
  const int magnitude = bits & ~ShortFloat::kSign;
  const int exponent = magnitude >> layout.fraction_bits;
  const int fraction = magnitude & (layout.unit() - 1);
  double value = 0;
  if (magnitude >= layout.infinity()) {
    value = fraction == 0 ? std::numeric_limits<double>::infinity() : std::numeric_limits<double>::quiet_NaN();
  } else if (exponent > 0 || layout.ieee) {
    value = (exponent > 0 ? layout.unit() + fraction : fraction) *
            power_of_two(std::max(exponent, 1) - layout.bias() - layout.fraction_bits);
  }
  return (bits & ShortFloat::kSign) != 0 ? -value : value;
}

int64_t narrow_magnitude(ShortFloat layout, double magnitude) {
  if (std::isnan(magnitude)) return layout.infinity() | layout.unit() / 2;
  if (std::isinf(magnitude)) return layout.infinity();
  const int exact = static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> kDoubleFractionBits) - kDoubleBias;
  const int exponent = std::max(exact, (layout.ieee ? 1 : 0) - layout.bias());
  const int64_t significand = std::llrint(magnitude * power_of_two(layout.fraction_bits - exponent));
  // The significand's leading bit, and a carry out of it, add to the exponent field.
  const int64_t bits = int64_t{exponent + layout.bias() - 1} * layout.unit() + significand;
  if (layout.ieee) return std::min<int64_t>(bits, layout.infinity());
  return bits < layout.unit() ? 0 : std::min<int64_t>(bits, layout.infinity() - 1);
}

uint16_t narrow(ShortFloat layout, double value) {
  return static_cast<uint16_t>((std::signbit(value) ? ShortFloat::kSign : 0) |
                               narrow_magnitude(layout, std::abs(value)));
}

constexpr int kF8Sign = 0x80;
constexpr int kF8Nan = 0x7f;
constexpr double kLargestF8 = 448;

double widen_f8(uint8_t bits) {
  const int magnitude = bits & ~kF8Sign;
  const int exponent = magnitude >> 3;
  const double value = magnitude == kF8Nan
                           ? std::numeric_limits<double>::quiet_NaN()
                           : ((exponent > 0 ? 8 : 0) + (magnitude & 7)) * power_of_two(std::max(exponent, 1) - 10);
  return (bits & kF8Sign) != 0 ? -value : value;
}

uint8_t narrow_f8(double value) {
  if (std::isnan(value)) return kF8Nan;
  const double magnitude = std::min(std::abs(value), kLargestF8);
  const int exponent = std::ilogb(std::max(magnitude, 0x1p-6));
  const int64_t bits = int64_t{exponent + 6} * 8 + std::llrint(magnitude * power_of_two(3 - exponent));
  return static_cast<uint8_t>((std::signbit(value) ? kF8Sign : 0) | bits);
}

constexpr std::array<double, 8> kF4Magnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
constexpr int kF4Sign = 8;
constexpr int kE8M0Bias = 127;
constexpr int kE8M0Nan = 255;

constexpr int half_shift(Format format) { return format == Format::I4High || format == Format::F4High ? 4 : 0; }

double widen_f4(int code) { return (code & kF4Sign) != 0 ? -kF4Magnitudes[code & 7] : kF4Magnitudes[code & 7]; }

int narrow_f4(double value) {
  int code = 0;
  while (code < 7) {
    const double tie = (kF4Magnitudes[code] + kF4Magnitudes[code + 1]) / 2;
    if (!(std::abs(value) > tie || (std::abs(value) == tie && code % 2 == 1))) break;
    ++code;
  }
  return std::signbit(value) ? code | kF4Sign : code;
}

double widen_e8m0(uint8_t bits) {
  return bits == kE8M0Nan ? std::numeric_limits<double>::quiet_NaN() : power_of_two(bits - kE8M0Bias);
}

uint8_t narrow_e8m0(double value) {
  if (std::isnan(value)) return kE8M0Nan;
  const double magnitude = std::clamp(std::abs(value), widen_e8m0(0), widen_e8m0(kE8M0Nan - 1));
  const int exponent = std::ilogb(magnitude);
  return static_cast<uint8_t>(exponent + kE8M0Bias + (magnitude >= 1.5 * power_of_two(exponent) ? 1 : 0));
}

template <typename T>
T load(const std::byte* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <typename T>
void store(std::byte* element, T value) {
  std::memcpy(element, &value, sizeof value);
}

// Calls `action` with a zero of an integer format's C++ type.
template <typename Action>
auto with_integer_type(Format format, Action action) {
  switch (format) {
    case Format::I8:
      return action(int8_t{});
    case Format::I16:
      return action(int16_t{});
    case Format::U16:
      return action(uint16_t{});
    case Format::I32:
      return action(int32_t{});
    case Format::U32:
      return action(uint32_t{});
    case Format::I64:
      return action(int64_t{});
    case Format::U64:
      return action(uint64_t{});
    default:
      return action(uint8_t{});
  }
}

template <typename T>
T saturate(double value) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(Limits::min())) return Limits::min();
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  return static_cast<T>(value);
}

// Exact, or else odd in its last bit, so that rounding it again to a shorter float gives the nearest one.
double round_to_odd(int64_t value) {
  constexpr int64_t kExact = int64_t{1} << 53;
  constexpr int64_t kLowBits = 0x7ff;
  const bool exact = (value > -kExact && value < kExact) || (value & kLowBits) == 0;
  return static_cast<double>(exact ? value : (value & ~kLowBits) | (kLowBits + 1));
}

}  // namespace

std::string_view name_of(Format format) { return kNames.at(static_cast<size_t>(format)); }

std::optional<Format> parse_format(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<Format>(found - kNames.begin());
}

std::string_view precision_name(Format format) {
  if (format == Format::I8) return "int8";
  if (format == Format::I4Low) return "int4";
  if (format == Format::F4Low) return "fp4";
  return format == Format::F8 ? "fp8" : name_of(format);
}

std::optional<Format> parse_precision(std::string_view name) {
  for (int number = 0; number < kFormatCount; ++number) {
    if (precision_name(static_cast<Format>(number)) == name) return static_cast<Format>(number);
  }
  return std::nullopt;
}

double largest_finite(Format format) {
  if (format == Format::F8) return kLargestF8;
  if (is_half_byte(format)) return is_float(format) ? kF4Magnitudes.back() : 7;
  if (format == Format::E8M0) return widen_e8m0(kE8M0Nan - 1);
  if (format == Format::F32) return std::numeric_limits<float>::max();
  if (format == Format::F64) return std::numeric_limits<double>::max();
  if (format == Format::Bool) return 1;
  if (is_float(format)) return widen(layout_of(format), layout_of(format).infinity() - 1);
  return with_integer_type(format, []<typename T>(T) { return static_cast<double>(std::numeric_limits<T>::max()); });
}

double read_float(Format format, const std::byte* element) {
  if (format == Format::F32) return load<float>(element);
  if (format == Format::F64) return load<double>(element);
  if (format == Format::U64) return static_cast<double>(load<uint64_t>(element));
  if (format == Format::F8) return widen_f8(load<uint8_t>(element));
  if (format == Format::E8M0) return widen_e8m0(load<uint8_t>(element));
  if (is_half_byte(format) && is_float(format)) return widen_f4(load<uint8_t>(element) >> half_shift(format));
  if (is_float(format)) return widen(layout_of(format), load<uint16_t>(element));
  return static_cast<double>(read_integer(format, element));
}

int64_t read_integer(Format format, const std::byte* element) {
  if (is_float(format)) return saturate<int64_t>(read_float(format, element));
  if (format == Format::Bool) return load<uint8_t>(element) != 0 ? 1 : 0;
  if (is_half_byte(format)) return ((load<uint8_t>(element) >> half_shift(format) & 0xf) ^ 8) - 8;
  return with_integer_type(format, [element]<typename T>(T) { return static_cast<int64_t>(load<T>(element)); });
}

void write_float(Format format, std::byte* element, double value) {
  if (format == Format::F32) return store(element, static_cast<float>(value));
  if (format == Format::F64) return store(element, value);
  if (format == Format::Bool) return store(element, value != 0);
  if (format == Format::F8) return store(element, narrow_f8(value));
  if (format == Format::E8M0) return store(element, narrow_e8m0(value));
  if (is_half_byte(format) && is_float(format))
    return store(element, static_cast<uint8_t>(narrow_f4(value) << half_shift(format)));
  if (is_half_byte(format)) return write_integer(format, element, std::clamp<int64_t>(saturate<int64_t>(value), -8, 7));
  if (is_float(format)) return store(element, narrow(layout_of(format), value));
  with_integer_type(format, [=]<typename T>(T) { store(element, saturate<T>(value)); });
}

void write_integer(Format format, std::byte* element, int64_t value) {
  if (format == Format::F64) return store(element, static_cast<double>(value));
  if (format == Format::Bool) return store(element, value != 0);
  if (is_float(format)) return write_float(format, element, round_to_odd(value));
  if (is_half_byte(format)) return store(element, static_cast<uint8_t>((value & 0xf) << half_shift(format)));
  with_integer_type(format, [=]<typename T>(T) { store(element, static_cast<T>(value)); });
}

}  // namespace tilecast
