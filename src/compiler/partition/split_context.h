// Paged attention on more chiplets than it has heads. Those that hold one head can share out its context: they take
// *spans* of the keys in turn, each with a carry of its own, and then merge their carries.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/partition/sharding.h"

namespace tilecast {

// Of the carries of `parts` chiplets, and of the same once they are brought to one scale.
Shape carries_shape(const Kernel& kernel, int32_t parts);
Shape rescaled_shape(const Kernel& kernel, int32_t parts);

// Each of the sharding's copies writes its own part of `carries`.
std::vector<Shard> context_shards(const Op& op, const Sharding& sharding, const Partials& carries);

// The shards of the ops that merge them into the op's result. `rows` cuts the op's heads and groups.
std::vector<std::vector<Shard>> merging_shards(const Op& op, const Sharding& rows, const Partials& carries,
                                               TensorId rescaled);

}  // namespace tilecast
