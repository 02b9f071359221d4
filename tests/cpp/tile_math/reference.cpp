#include "reference.h"

#include <cmath>
#include <cstring>
#include <stdexcept>
#include <unordered_set>

namespace tilecast {
namespace {

using enum Arithmetic;
// Wide enough to hold signed and unsigned values alike.
using Wide = __int128;

double float_arithmetic(Arithmetic op, double a, double b, double c) {
  const bool nan = std::isnan(a) || std::isnan(b);
  // clang-format off
  switch (op) {
    case Convert: return a;
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Div: return a / b;
    case Rem: return std::fmod(a, b);
    case Pow: return std::pow(a, b);
    case Max: return nan ? NAN : std::fmax(a, b);
    case Min: return nan ? NAN : std::fmin(a, b);
    case Equal: return a == b;
    case Less: return a < b;
    case LessEqual: return a <= b;
    case Select: return a != 0 ? b : c;
    case Abs: return std::fabs(a);
    case Floor: return std::floor(a);
    case Round: return std::nearbyint(a);
    case Sqrt: return std::sqrt(a);
    case Exp: return std::exp(a);
    case Log: return std::log(a);
    case Tanh: return std::tanh(a);
    case Erf: return std::erf(a);
    case Sigmoid: return 1 / (1 + std::exp(-a));
    case Gelu: return a == -INFINITY ? 0 : a * std::erfc(-a / std::sqrt(2.0)) / 2;
    case Sin: return std::sin(a);
    case Cos: return std::cos(a);
    case Atan: return std::atan(a);
    default: throw std::logic_error("not defined on floats");
  }
  // clang-format on
}

Wide wrapping_product(Wide a, Wide b) { return static_cast<uint64_t>(a) * static_cast<uint64_t>(b); }

Wide integer_power(Wide base, Wide exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? integer_power(base, -exponent) : 0;
  if (exponent == 0) return 1;
  return wrapping_product(integer_power(wrapping_product(base, base), exponent / 2), exponent % 2 == 1 ? base : 1);
}

Wide integer_arithmetic(Arithmetic op, Wide a, Wide b, Wide c) {
  const bool shifts = b >= 0 && b < 64;
  // clang-format off
  switch (op) {
    case Convert: return a;
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return wrapping_product(a, b);
    case Div: return b == 0 ? 0 : a / b;
    case Rem: return b == 0 ? 0 : a % b;
    case Pow: return integer_power(a, b);
    case Max: return a > b ? a : b;
    case Min: return a < b ? a : b;
    case Equal: return a == b;
    case Less: return a < b;
    case LessEqual: return a <= b;
    case And: return a & b;
    case Or: return a | b;
    case Xor: return a ^ b;
    case ShiftLeft: return shifts ? wrapping_product(a, Wide{1} << b) : 0;
    case ShiftRight: return shifts ? a >> b : 0;
    case Select: return a != 0 ? b : c;
    case Abs: return a < 0 ? -a : a;
    default: throw std::logic_error("not defined on integers");
  }
  // clang-format on
}

class Reference {
 public:
  explicit Reference(const TileCase& tile) : tile_(tile), op_(tile.op), expected{tile.memories[0]} {
    const bool folds = op_.kind == TileKind::Mac || op_.kind == TileKind::Reduce;
    for (int source = op_.arithmetic == Select ? 1 : 0; source < op_.source_count; ++source) {
      floats_ |= is_float(folds ? op_.result.format : op_.sources[source].format);
      unsigned_ |= (folds ? op_.result.format : op_.sources[source].format) == Format::U64;
    }
    for_each_index(op_, [&](const Axes& index) {
      index_ = index;
      address_ = address_at(op_.result, index);
      folds ? fold() : op_.kind == TileKind::Map ? map() : copy();
    });
  }

 private:
  const std::byte* element(int source) const {
    const TileOperand& operand = op_.sources[source];
    if (operand.immediate) return reinterpret_cast<const std::byte*>(&operand.address);
    return &tile_.memories[source == 0 && tile_.in_place ? 0 : source + 1][address_at(operand, index_)];
  }
  double real(int source, double absent = 0) const {
    if (source >= op_.source_count) return absent;
    return static_cast<float>(read_float(op_.sources[source].format, element(source)));
  }
  Wide wrapped(Wide value) const {
    return unsigned_ ? Wide{static_cast<uint64_t>(value)} : static_cast<int64_t>(value);
  }
  Wide integer(int source, Wide absent = 0) const {
    return source < op_.source_count ? wrapped(read_integer(op_.sources[source].format, element(source))) : absent;
  }

  void write(Wide value) {
    std::byte* result = &expected.bytes[address_];
    if (is_float(op_.result.format) && wrapped(value) > INT64_MAX) {
      return write_float(op_.result.format, result, static_cast<double>(wrapped(value)));
    }
    write_integer(op_.result.format, result, static_cast<int64_t>(value));
  }

  void copy() {
    bool inside = true;
    for (int axis = 0; op_.kind == TileKind::Load && axis < op_.rank; ++axis) {
      inside &= index_[axis] >= op_.window_begin[axis] && index_[axis] < op_.window_end[axis];
    }
    std::memcpy(&expected.bytes[address_], element(inside ? 0 : 1), size_bytes(op_.result.format));
  }

  void map() {
    if (floats_) {
      expected.floats[address_] = float_arithmetic(op_.arithmetic, real(0), real(1), real(2));
    } else {
      write(integer_arithmetic(op_.arithmetic, op_.arithmetic == Select ? real(0) != 0 : integer(0), integer(1),
                               integer(2)));
    }
  }

  void fold() {
    const Arithmetic op = op_.kind == TileKind::Mac ? Add : op_.arithmetic;
    const bool first = started_.insert(address_).second;
    const bool fresh = first && !op_.accumulate;
    const std::byte* result = &expected.bytes[address_];
    if (floats_) {
      double& total = expected.floats[address_];
      if (first) total = read_float(Format::F32, result);
      total = fresh ? real(0) * real(1, 1) : float_arithmetic(op, total, real(0) * real(1, 1), 0);
    } else {
      const Wide term = wrapped(wrapping_product(integer(0), integer(1, 1)));
      write(fresh ? term : integer_arithmetic(op, wrapped(read_integer(Format::I64, result)), term, 0));
    }
  }

  const TileCase& tile_;
  const TileOp& op_;
  bool floats_ = false;
  bool unsigned_ = false;
  Axes index_{};
  int64_t address_ = 0;
  std::unordered_set<int64_t> started_;

 public:
  Expectation expected;
};

}  // namespace

Expectation reference_result(const TileCase& tile) { return Reference(tile).expected; }

}  // namespace tilecast
