// Cuts a deep model of like layers into *sections* that are alike too, so that one plan can serve them all.
#pragma once

#include <cstddef>
#include <vector>

#include "compiler/flow/marks.h"
#include "target/target.h"

namespace tilecast {

// The first node of each section after the first; none if the graph is best left whole. A barrier parts the sections,
// so each has weights enough to make that cost little.
std::vector<size_t> find_cuts(const Graph& graph, const Target& target, int32_t devices);

// The fewest marks in such a section, which are whole layers'; 0 if the graph is best left whole.
size_t marks_per_section(const std::vector<Mark>& marks, const Target& target, int32_t devices);

}  // namespace tilecast
