// Decides what runs on the host, beyond the conversion of inputs and outputs.
#pragma once

#include "compiler/options.h"
#include "graph/graph.h"
#include "target/target.h"

namespace tilecast {

Graph place_on_host(Graph graph, HostUse use, const Target& target);

}  // namespace tilecast
