#include "kernels/integers.h"

#include <limits>

#include "support/error.h"

namespace tilecast::kernels {
namespace {

// Values travel as bit patterns, on which adding and multiplying wrap. T says how to compare and divide them.
using Bits = uint64_t;

Bits read_bits(Format format, const std::byte* element) {
  if (format == Format::I64 || format == Format::U64) return read_as<Bits>(element);
  if (format == Format::I32) return read_as<int32_t>(element);
  return read_integer(format, element);
}

template <typename T>
void write_bits(Format format, std::byte* element, Bits bits) {
  if (format == Format::I64 || format == Format::U64) return write_as(element, bits);
  if (is_float(format) && std::is_unsigned_v<T> && bits >> 63 != 0) {
    return write_float(format, element, static_cast<double>(bits));
  }
  if (format == Format::I32) return write_as(element, static_cast<int32_t>(bits));
  write_integer(format, element, static_cast<int64_t>(bits));
}

template <typename T>
bool is_negative(Bits bits) {
  return std::is_signed_v<T> && bits >> 63 != 0;
}

template <typename T>
Bits power(Bits base, Bits exponent) {
  // Truncating 1 / base^n leaves 0, unless the base is 1 or -1.
  if (is_negative<T>(exponent) && base != 1 && base != ~Bits{0}) return 0;
  Bits product = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) product *= base;
  }
  return product;
}

template <typename T>
Bits evaluate(Arithmetic arithmetic, Bits a, Bits b, Bits c) {
  const T x = static_cast<T>(a);
  const T y = static_cast<T>(b);
  const bool by_minus_one = std::is_signed_v<T> && b == ~Bits{0};  // the one division that can overflow
  switch (arithmetic) {
    case Arithmetic::Convert:
      return a;
    case Arithmetic::Add:
      return a + b;
    case Arithmetic::Sub:
      return a - b;
    case Arithmetic::Mul:
      return a * b;
    case Arithmetic::Div:
      return b == 0 ? 0 : by_minus_one ? -a : static_cast<Bits>(x / y);
    case Arithmetic::Rem:
      return b == 0 || by_minus_one ? 0 : x % y;
    case Arithmetic::Pow:
      return power<T>(a, b);
    case Arithmetic::Max:
      return std::max(x, y);
    case Arithmetic::Min:
      return std::min(x, y);
    case Arithmetic::Equal:
      return x == y;
    case Arithmetic::Less:
      return x < y;
    case Arithmetic::LessEqual:
      return x <= y;
    case Arithmetic::And:
      return a & b;
    case Arithmetic::Or:
      return a | b;
    case Arithmetic::Xor:
      return a ^ b;
    case Arithmetic::ShiftLeft:
      return b < 64 ? a << b : 0;
    case Arithmetic::ShiftRight:
      return b < 64 ? x >> b : 0;
    case Arithmetic::Select:
      return a != 0 ? b : c;
    case Arithmetic::Abs:
      return is_negative<T>(a) ? -a : a;
    default:
      throw InternalError(fmt::format("{} is not defined on integers", info_of(arithmetic).name));
  }
}

template <typename T>
Bits identity_of(Arithmetic arithmetic) {
  if (arithmetic == Arithmetic::Max) return std::numeric_limits<T>::min();
  if (arithmetic == Arithmetic::Min) return std::numeric_limits<T>::max();
  return arithmetic == Arithmetic::Mul ? 1 : 0;
}

Bits read_source(const Tile& tile, int operand, const Offsets& at) {
  if (operand > tile.source_count) return 0;
  const Format format = tile.formats[operand];
  // A condition such as 0.5 is true, though it would truncate to 0.
  if (tile.arithmetic == Arithmetic::Select && is_float(format))
    return read_float(format, tile.source(operand, at)) != 0;
  return read_bits(format, tile.source(operand, at));
}

template <typename T>
void map_as(const Tile& tile) {
  tile.loops.simplified(kResult).for_each({}, [&](const Offsets& at) {
    const Bits value = evaluate<T>(tile.arithmetic, read_source(tile, kFirst, at), read_source(tile, kSecond, at),
                                   read_source(tile, kSecond + 1, at));
    write_bits<T>(tile.formats[kResult], tile.result + at[kResult], value);
  });
}

template <typename T>
void reduce_as(const Tile& tile) {
  Loops kept;
  Loops folded;
  for (const Loop& loop : tile.loops.simplified(kFirst)) (loop.strides[kResult] == 0 ? folded : kept).push_back(loop);
  kept.for_each({}, [&](const Offsets& start) {
    std::byte* result = tile.result + start[kResult];
    Bits total = tile.accumulate ? read_bits(tile.formats[kResult], result) : identity_of<T>(tile.arithmetic);
    folded.for_each(start, [&](const Offsets& at) {
      const Bits factor = tile.source_count == 2 ? read_source(tile, kSecond, at) : 1;
      total = evaluate<T>(tile.arithmetic, total, read_source(tile, kFirst, at) * factor, 0);
    });
    write_bits<T>(tile.formats[kResult], result, total);
  });
}

}  // namespace

void map_integers(const Tile& tile) {
  const bool is_unsigned = std::ranges::count(tile.value_formats(), Format::U64) > 0;
  is_unsigned ? map_as<uint64_t>(tile) : map_as<int64_t>(tile);
}

void reduce_integers(const Tile& tile) {
  tile.formats[kResult] == Format::U64 ? reduce_as<uint64_t>(tile) : reduce_as<int64_t>(tile);
}

}  // namespace tilecast::kernels
