// Applies each constant's pending transforms, straight into its chiplet's image of DRAM.
#pragma once

#include <vector>

#include "compiler/allocate/allocate.h"

namespace tilecast {

// Every constant must have its data.
void pack_weights(const CommandList& list, const Allocation& allocation, std::vector<DramLayout>& chiplets);

}  // namespace tilecast
