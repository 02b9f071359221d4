// What a tile op means, as one scalar loop over its index space.
#pragma once

#include <cstddef>
#include <unordered_map>
#include <vector>

#include "harness.h"

namespace tilecast {

struct Expectation {
  std::vector<std::byte> bytes;                // the result's memory, apart from the elements below
  std::unordered_map<int64_t, double> floats;  // by address: results of float arithmetic, before any rounding
};

Expectation reference_result(const TileCase& tile);

}  // namespace tilecast
