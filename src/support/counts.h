// The counts that give outputs their real sizes, where those depend on data.
#pragma once

#include <cstdint>
#include <string>

namespace tilecast {

// Stands for a size of 1 whose axis the output then lacks, as after a squeeze that names no axes. It lies far from
// the negative counts that a model may compute by mistake.
inline constexpr int64_t kSqueezedCount = -(1 << 30);

// Each size that depends on data has a layer of this kind and name. Its commands, if any, choose among its tiers,
// or count a recurrent layer's steps.
inline constexpr const char* kSizeLayer = "size";
inline std::string size_layer(const std::string& size, int64_t bound) {
  return "size of '" + size + "' (at most " + std::to_string(bound) + ")";
}

}  // namespace tilecast
