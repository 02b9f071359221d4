// A tensor as a host op sees it: dense, with every float widened to a double and every integer to 64 bits.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "support/format.h"
#include "support/shape.h"

namespace tilecast::host {

struct Array {
  Format format = Format::F32;
  Shape shape;
  std::vector<int64_t> words;  // a double's bits, or an integer; none where only the type matters

  int64_t size() const { return element_count(shape); }
  int64_t rank() const { return std::ssize(shape); }
  // Of floats.
  double real(int64_t at) const { return std::bit_cast<double>(words[at]); }
  void set_real(int64_t at, double value) { words[at] = std::bit_cast<int64_t>(value); }
};

}  // namespace tilecast::host
