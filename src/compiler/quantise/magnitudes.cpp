#include "compiler/quantise/magnitudes.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tilecast {
namespace {

// A bin is an exponent and the first four bits of a fraction.
constexpr int kDroppedBits = 19;
constexpr size_t kBins = size_t{1} << (31 - kDroppedBits);
constexpr size_t kFirstInfiniteBin = 0x7f800000 >> kDroppedBits;
// Other inputs reach further than the few that calibration sees. A float pays almost nothing for the room.
constexpr double kIntegerHeadroom = 1.1;
constexpr double kFloatHeadroom = 2;
// The root-mean-square error, over the mean magnitude. Unlike a mean square, that is not set by a few outliers.
constexpr double kLargestRelativeError = 0.08;

struct Bin {
  double magnitude;
  double count;
};

double middle_of(size_t bin) {
  return std::bit_cast<float>(static_cast<uint32_t>(bin << kDroppedBits | size_t{1} << (kDroppedBits - 1)));
}

double squared_error(std::span<const Bin> bins, Format format, double limit) {
  const double scale = limit / largest_finite(format);
  double total = 0;
  for (const auto [magnitude, count] : bins) {
    // E4M3's steps are a twelfth of the value on average, down to those of its subnormals.
    const double step = format == Format::F8 ? std::max(magnitude / 12, scale / 512) : scale;
    const double clipped = std::max(magnitude - limit, 0.0);
    total += count * (clipped * clipped + std::min(magnitude * magnitude, step * step / 12));
  }
  return total;
}

}  // namespace

Magnitudes::Magnitudes() : counts_(kBins) {}

void Magnitudes::add(std::span<const float> values) {
  for (const float value : values) ++counts_[(std::bit_cast<uint32_t>(value) >> kDroppedBits) % kBins];
}

std::optional<double> Magnitudes::scale_for(Format format, bool may_clip) const {
  // The first bin holds the zeros, which every scale keeps.
  std::vector<Bin> bins;
  double count = 0;
  double sum = 0;
  for (size_t bin = 1; bin < kBins; ++bin) {
    if (counts_[bin] == 0) continue;
    if (bin >= kFirstInfiniteBin) return std::nullopt;
    bins.push_back({middle_of(bin), static_cast<double>(counts_[bin])});
    count += bins.back().count;
    sum += bins.back().count * bins.back().magnitude;
  }
  if (bins.empty()) return std::nullopt;
  const auto error_at = [&](const Bin& limit) { return squared_error(bins, format, limit.magnitude); };
  double limit = bins.back().magnitude * (format == Format::F8 ? kFloatHeadroom : kIntegerHeadroom);
  if (may_clip && format != Format::F8) limit = std::ranges::min_element(bins, {}, error_at)->magnitude;
  if (std::sqrt(squared_error(bins, format, limit) / count) > kLargestRelativeError * sum / count) return std::nullopt;
  return limit / largest_finite(format);
}

}  // namespace tilecast
