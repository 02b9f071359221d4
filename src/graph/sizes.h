// Integers that decide a shape, and that may depend on data. Each is a value of one element.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/intervals.h"
#include "graph/value.h"

namespace tilecast {

// A size that could be larger has no bound.
inline constexpr int64_t kMaxBound = int64_t{1} << 26;

// As a scalar of I64: a constant if it is one, and otherwise the one value of all the sizes that equal it.
Value as_size(const Value& x);
std::optional<int64_t> known_size(const Value& size);
// Whether one element is sure to be a whole number, as a float that was made from a size is.
bool is_whole(const Value& x);
// Of any value.
Interval ends_of(const Value& x);
bool are_equal(const Value& a, const Value& b);

// The size, which traps unless the condition holds.
Value checked_size(const Value& size, const Value& holds);
// The size, which traps unless the other is the same.
Value agreed_size(const Value& size, const Value& other);
// The size, which traps unless it is from 0 to `most`.
Value limited_size(const Value& size, int64_t most);

}  // namespace tilecast
