// *Twins* are two engines that multiply different rows by the same lent weights. If one thread runs them side by side,
// it reads and converts those weights once. The results are the same, bit for bit.
#pragma once

#include <cstddef>
#include <vector>

#include "simulator/values/units.h"

namespace tilecast::values {

class Twins {
 public:
  explicit Twins(Units& units) : units_(units) {}

  // All of the first engine's work comes before any of the second's.
  void take_of_first(const TileWork& work);
  void take_of_second(const TileWork& work);
  void finish();

 private:
  Units& units_;
  std::vector<TileWork> waiting_;  // of the first
  size_t next_ = 0;
};

}  // namespace tilecast::values
