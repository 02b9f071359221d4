// The compiler: a graph in, an executable out.
#pragma once

#include <filesystem>
#include <optional>

#include "executable/executable.h"
#include "graph/module.h"
#include "target/target.h"

namespace tilecast {

// Each can be turned off, to measure what it gains.
struct Optimisations {
  bool fusion = true;
  bool unit_overlap = true;
  bool grouping = true;
  bool prefetch = true;
};

struct CompileOptions {
  std::optional<Format> precision;  // by default the target's own 16-bit type
  int32_t devices = 1;
  std::optional<std::filesystem::path> dump;  // a folder, for one text file per stage
  Optimisations optimisations;
  bool timing_only = false;  // the same commands, without the work of packing the weights
};

Executable compile(const Module& module, const Target& target, const CompileOptions& options = {});
// A module of one entry, named "main".
Executable compile(const Graph& graph, const Target& target, const CompileOptions& options = {});

}  // namespace tilecast
