// Turns weights [..., K, N] into narrow codes and the scales that restore them. Weights without data give codes
// without data.
#pragma once

#include <optional>

#include "compiler/options.h"
#include "graph/constant.h"

namespace tilecast {

enum class Scaling : uint8_t {
  ByRange,  // the largest weight takes the largest code
  Own,      // the weights are multiples of some scale already, which is found
  None,     // the weights are the codes
};

struct QuantisedWeights {
  Constant codes;                       // in four bits as primitive::Unpack takes them, else of the weights' shape
  Constant scales;                      // in four bits likewise, else [N]
  Constant sums;                        // of each column's codes, for an input with a zero point
  std::optional<Constant> zero_points;  // like the scales, where four bits are fitted
};

// How many rows share a scale in four bits. Empty if no useful number divides `depth`.
std::optional<int64_t> int4_group(int64_t depth, int64_t largest);

// `format` is I8, F8 or I4Low. Empty if a weight is not finite, or the weights are not what `scaling` says.
std::optional<QuantisedWeights> quantise_weights(const Constant& weights, Format format, Scaling scaling,
                                                 const Int4Recipe& recipe);
// The same for each matrix of [E, K, N] on its own. Every result gains that first axis.
std::optional<QuantisedWeights> quantise_each(const Constant& weights, Format format, Scaling scaling,
                                              const Int4Recipe& recipe);

}  // namespace tilecast
