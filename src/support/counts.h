// The counts that give outputs their real sizes, where those depend on data.
#pragma once

#include <cstdint>

namespace tilecast {

// Stands for a size of 1 whose axis the output then lacks, as after a squeeze that names no axes. It lies far from
// the negative counts that a model may compute by mistake.
inline constexpr int64_t kSqueezedCount = -(1 << 30);

}  // namespace tilecast
