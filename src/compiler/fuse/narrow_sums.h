// A long reduction with few results, such as the mean of each of an image's 32 channels, leaves most lanes and engines
// idle. It becomes two: the first takes several pixels as one row, and the second folds that row's pixels together.
#pragma once

#include "compiler/ir/op_graph.h"
#include "target/target.h"

namespace tilecast {

OpGraph widen_narrow_sums(OpGraph graph, const Target& target);

}  // namespace tilecast
