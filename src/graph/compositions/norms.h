// Normalisations. Where there are channels, the input is [N, C, spatial...] and each parameter is [C].
#pragma once

#include "graph/value.h"

namespace tilecast::compose {

struct Standardised {
  Value value;  // of mean 0 and variance 1
  Value mean;
  Value inverse_deviation;
};

Standardised standardise(const Value& x, const Shape& axes, double epsilon);
Value rms_normalise(const Value& x, const Shape& axes, double epsilon);
// A vector of length 0 stays 0.
Value lp_normalise(const Value& x, int64_t axis, double p);

Value scale_channels(const Value& x, const Value& scale, const Value& shift);
Value batch_norm(const Value& x, const Value& scale, const Value& shift, const Value& mean, const Value& variance,
                 double epsilon);
// Standardises each group of channels. With one channel in each, it is an instance norm.
Value standardise_groups(const Value& x, int64_t groups, double epsilon);
// x / (bias + alpha * the mean square of `size` neighbouring channels) ^ beta
Value local_response_norm(const Value& x, int64_t size, double alpha, double beta, double bias);

}  // namespace tilecast::compose
