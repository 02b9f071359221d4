// Element-by-element operations: the vocabulary that the graph and the engines' vector unit have in common.
//
// An operation works on floats (in fp32) if a source is a float, Select's condition apart, and otherwise on 64-bit
// integers (unsigned if a source is U64). Its result is then converted to the result's format. Max and Min pass NaN
// on. Integer Div and Rem truncate, and give 0 for a divisor of 0. Shifts by 64 or more, or by less than 0, give 0.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tilecast {

// Executables store these numbers: add at the end only.
enum class Arithmetic : uint8_t {
  Convert,
  Add,
  Sub,
  Mul,
  Div,
  Rem,  // has the dividend's sign
  Pow,
  Max,
  Min,
  Equal,
  Less,
  LessEqual,
  And,  // this and the next four are bitwise
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  Select,  // condition, if true, if false
  Abs,
  Floor,
  Round,  // ties to even
  Sqrt,
  Exp,
  Log,
  Tanh,
  Erf,
  Sigmoid,
  Gelu,  // the exact form, with erf
  Sin,
  Cos,
  Atan,
};

struct ArithmeticInfo {
  enum Domain : uint8_t { Any, Floats, Integers };
  std::string_view name;
  int sources;
  Domain domain;
  bool special;  // needs the vector unit's slower function tables
};

inline constexpr auto kArithmetic = std::to_array<ArithmeticInfo>({
    {"convert", 1, ArithmeticInfo::Any, false},
    {"add", 2, ArithmeticInfo::Any, false},
    {"sub", 2, ArithmeticInfo::Any, false},
    {"mul", 2, ArithmeticInfo::Any, false},
    {"div", 2, ArithmeticInfo::Any, true},
    {"rem", 2, ArithmeticInfo::Any, true},
    {"pow", 2, ArithmeticInfo::Any, true},
    {"max", 2, ArithmeticInfo::Any, false},
    {"min", 2, ArithmeticInfo::Any, false},
    {"equal", 2, ArithmeticInfo::Any, false},
    {"less", 2, ArithmeticInfo::Any, false},
    {"less_equal", 2, ArithmeticInfo::Any, false},
    {"and", 2, ArithmeticInfo::Integers, false},
    {"or", 2, ArithmeticInfo::Integers, false},
    {"xor", 2, ArithmeticInfo::Integers, false},
    {"shift_left", 2, ArithmeticInfo::Integers, false},
    {"shift_right", 2, ArithmeticInfo::Integers, false},
    {"select", 3, ArithmeticInfo::Any, false},
    {"abs", 1, ArithmeticInfo::Any, false},
    {"floor", 1, ArithmeticInfo::Floats, false},
    {"round", 1, ArithmeticInfo::Floats, false},
    {"sqrt", 1, ArithmeticInfo::Floats, true},
    {"exp", 1, ArithmeticInfo::Floats, true},
    {"log", 1, ArithmeticInfo::Floats, true},
    {"tanh", 1, ArithmeticInfo::Floats, true},
    {"erf", 1, ArithmeticInfo::Floats, true},
    {"sigmoid", 1, ArithmeticInfo::Floats, true},
    {"gelu", 1, ArithmeticInfo::Floats, true},
    {"sin", 1, ArithmeticInfo::Floats, true},
    {"cos", 1, ArithmeticInfo::Floats, true},
    {"atan", 1, ArithmeticInfo::Floats, true},
});

constexpr const ArithmeticInfo& info_of(Arithmetic op) { return kArithmetic.at(static_cast<size_t>(op)); }

constexpr bool can_reduce(Arithmetic op) {
  return op == Arithmetic::Add || op == Arithmetic::Mul || op == Arithmetic::Max || op == Arithmetic::Min;
}

}  // namespace tilecast
