// Chooses a language model's layout from its graphs' shapes, without compiling any.
#pragma once

#include "compiler/options.h"
#include "graph/module.h"
#include "target/target.h"

namespace tilecast {

// The module's first entry is a decode step of the whole batch, and its second a prefill chunk. `options` has a
// workload.
Mesh choose_layout(const Module& module, const Target& target, const CompileOptions& options);

}  // namespace tilecast
