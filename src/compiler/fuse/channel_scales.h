// A product of a large tensor whose channels were just scaled, as after a squeeze and excitation, scales its few
// weights instead. That spares a pass over the tensor.
#pragma once

#include "compiler/ir/op_graph.h"

namespace tilecast {

OpGraph move_channel_scales(OpGraph graph);

}  // namespace tilecast
