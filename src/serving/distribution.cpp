#include "serving/distribution.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tilecast::serving {

Distribution::Distribution(std::vector<Repeated> values) : ascending_(std::move(values)) {
  if (ascending_.empty()) return;
  std::ranges::sort(ascending_, {}, &Repeated::value);
  double count = 0, sum = 0, squares = 0;
  for (const Repeated& each : ascending_) {
    count += static_cast<double>(each.count);
    sum += static_cast<double>(each.count) * each.value;
  }
  mean_ = sum / count;
  int64_t so_far = 0;
  for (Repeated& each : ascending_) {
    squares += static_cast<double>(each.count) * (each.value - mean_) * (each.value - mean_);
    each.count = so_far += each.count;
  }
  deviation_ = std::sqrt(squares / count);
}

double Distribution::percentile(double percent) const {
  if (ascending_.empty()) return 0;
  const int64_t last = ascending_.back().count - 1;
  const double rank = percent / 100 * static_cast<double>(last);
  const auto below = static_cast<int64_t>(rank);
  return std::lerp(nth(below), nth(std::min(below + 1, last)), rank - static_cast<double>(below));
}

double Distribution::nth(int64_t rank) const {
  return std::ranges::upper_bound(ascending_, rank, {}, &Repeated::count)->value;
}

}  // namespace tilecast::serving
