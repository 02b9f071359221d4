#pragma once

#include "compiler/ir/decisions.h"
#include "compiler/partition/sharding.h"

namespace tilecast {

// The searched shardings, with those that the chooser is given in their place. One that is given must be among those
// that a search considers.
std::vector<ShardingChoice> with_given_shardings(std::vector<ShardingChoice> found, const OpGraph& graph,
                                                 ComputeLibrary& library, int32_t devices, Chooser& chooser);

}  // namespace tilecast
