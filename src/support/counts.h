// The counts that give outputs their real sizes, where those depend on data.
#pragma once

#include <cstdint>
#include <string>

namespace tilecast {

// Stands for a size of 1 whose axis the output then lacks, as after a squeeze that names no axes. It lies far from
// the negative counts that a model may compute by mistake.
inline constexpr int64_t kSqueezedCount = -(1 << 30);

// The layer of the branches that choose among the tiers of a size.
inline std::string size_layer(const std::string& size) { return "size of " + size; }

}  // namespace tilecast
