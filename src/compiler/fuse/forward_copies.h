// A tensor that copies put together, only for other copies to take it apart, need not exist: its readers copy from
// where its parts came from. A roll along two axes then moves each element once.
#pragma once

#include "compiler/ir/op_graph.h"

namespace tilecast {

// Leaves the copies that nothing needs any more for order_depth_first to drop.
OpGraph forward_copies(OpGraph graph);

}  // namespace tilecast
