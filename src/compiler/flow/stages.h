// Cuts a model into the stages of a pipeline, so that they take about the same time and hand little over.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "executable/mesh.h"
#include "graph/module.h"
#include "target/target.h"

namespace tilecast {

struct Cuts {
  std::vector<size_t> nodes;         // the first of each section after the first
  std::vector<size_t> stage_starts;  // those of them that also begin a stage
};

// The most that every entry can be cut into.
int64_t most_stages(const Module& module);

// For each entry. Refuses a module whose entries would keep a state in different stages.
std::vector<Cuts> cut_into_stages(const Module& module, const Target& target, const Mesh& mesh);

}  // namespace tilecast
