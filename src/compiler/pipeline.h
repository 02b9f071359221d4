// The compiler: a graph in, an executable out.
#pragma once

#include "compiler/options.h"
#include "executable/executable.h"
#include "graph/module.h"
#include "target/target.h"

namespace tilecast {

Executable compile(const Module& module, const Target& target, const CompileOptions& options = {});
// A module of one entry, named "main".
Executable compile(const Graph& graph, const Target& target, const CompileOptions& options = {});

}  // namespace tilecast
