// What calibration learns about one activation: a histogram of its magnitudes, on a logarithmic scale.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "support/format.h"

namespace tilecast {

class Magnitudes {
 public:
  Magnitudes();
  void add(std::span<const float> values);

  // The scale at which I8 or F8 loses least. Empty if even that loses too much, or a value was not finite.
  std::optional<double> scale_for(Format format) const;

 private:
  std::vector<int64_t> counts_;
};

}  // namespace tilecast
