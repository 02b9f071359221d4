// Statistics of some values, as NumPy defines them. Of no values, each is 0.
#pragma once

#include <cstdint>
#include <vector>

namespace tilecast::serving {

// A value that occurred so many times.
struct Repeated {
  double value = 0;
  int64_t count = 1;
};

class Distribution {
 public:
  explicit Distribution(std::vector<Repeated> values);

  double mean() const { return mean_; }
  double deviation() const { return deviation_; }
  double percentile(double percent) const;

 private:
  double nth(int64_t rank) const;

  std::vector<Repeated> ascending_;  // with the count of all values up to each
  double mean_ = 0;
  double deviation_ = 0;
};

}  // namespace tilecast::serving
