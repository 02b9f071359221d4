// A tensor that copies put together from a reshaped one takes that one's shape. Each copy then moves boxes of both,
// which a transfer between chiplets can do on its way.
#pragma once

#include "compiler/ir/op_graph.h"

namespace tilecast {

OpGraph match_copy_axes(OpGraph graph);

}  // namespace tilecast
