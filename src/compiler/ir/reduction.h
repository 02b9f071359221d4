// Rewrites for cutting a kernel along its reduction axes.
#pragma once

#include "compiler/ir/op_graph.h"

namespace tilecast {

// The op without its body: it writes its accumulator to `partial` through `access`.
Op writing_partial(Op op, TensorId partial, const Access& access);

// The op with an earlier part's result, read through `access`, folded into its accumulator.
Op resuming_from(Op op, TensorId partial, const Access& access);

// The shape of what passes between the parts of a kernel with these parallel extents, and an access to all of it.
Shape partial_shape(const Kernel& kernel, Shape parallel_extents);
Access partial_access(const Kernel& kernel, const Shape& shape);

}  // namespace tilecast
