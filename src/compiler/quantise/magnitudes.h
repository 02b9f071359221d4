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

  // A scale for I8 or F8. With `may_clip` it is the one that loses least, even if the largest values then saturate.
  // Empty if too much is lost, or a value was not finite.
  std::optional<double> scale_for(Format format, bool may_clip) const;

 private:
  std::vector<int64_t> counts_;
};

}  // namespace tilecast
