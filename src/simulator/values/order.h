// Orders in which a block's commands can run one at a time. Both functions throw ErrorKind::Hazard if there is none.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include "executable/executable.h"

namespace tilecast::values {

// Indices of a block's commands.
using Order = std::vector<int32_t>;

// Engine commands run as the block lists them, and any other just before the first one that waits for it. What a
// transfer brings in is then still in the host's cache when it is used, however far ahead the chip would fetch it.
Order demand_order(const Entry& entry, const Block& block);

Order shuffled_order(const Entry& entry, const Block& block, std::mt19937_64& random);

}  // namespace tilecast::values
