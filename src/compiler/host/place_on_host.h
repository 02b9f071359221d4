// Decides what runs on the host, beyond the conversion of inputs and outputs.
#pragma once

#include <cstdint>

#include "graph/graph.h"
#include "target/target.h"

namespace tilecast {

enum class HostUse : uint8_t {
  Never,   // a model with a host op is refused
  Needed,  // only the ops that the engines lack
  Faster,  // also small work whose results only the host reads, where the cost model favours the host
};

Graph place_on_host(Graph graph, HostUse use, const Target& target);

}  // namespace tilecast
