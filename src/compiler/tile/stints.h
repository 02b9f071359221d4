// When a row of engine commands ends, if each waits for its own transfers.
#pragma once

#include <span>

#include "target/target.h"

namespace tilecast {

// One engine command, and how long DRAM needs for each of its transfers.
struct Stint {
  double weights_ns = 0;
  double fetch_ns = 0;
  double engines_ns = 0;
  double store_ns = 0;
};

double finish_ns(std::span<const Stint> stints, const Target& target);

}  // namespace tilecast
