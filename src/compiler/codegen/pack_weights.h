// Applies each constant's pending transforms, straight into its chiplet's image of DRAM.
#pragma once

#include <vector>

#include "compiler/ir/allocation.h"

namespace tilecast {

// Every constant must have its data.
void pack_weights(const std::vector<DramImage::Weights>& all, std::vector<DramLayout>& chiplets);

}  // namespace tilecast
