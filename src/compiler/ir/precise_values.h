// Finds the *precise* values: positions, coordinates and time steps, which stay in fp32 whatever the precision.
//
// Rounding to 16 bits moves a value by a share of its size. A network's activations bear that, but the cosine of 1,025
// is not that of 1,024. So the nodes that need absolute precision *ask* it of their operands, and the request travels
// back until it meets a *layer*: attention, or a product of more than four terms. docs/precision.md has the rules.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tilecast {

class PreciseValues {
 public:
  // What a value is made from.
  enum class Origin : uint8_t {
    Other,
    Mask,   // integers, in a way that only makes sense for zeros and ones
    Count,  // integers that may be too large for a 16-bit float
  };
  // Why a value must be precise. A stronger need travels further.
  enum class Need : uint8_t { None, Step, Angle, Coordinate };

  struct Traits {
    Origin origin = Origin::Other;
    bool is_feature = false;   // comes from a layer, an embedding or a periodic function
    bool feeds_layer = false;  // as data, and not as an angle, an index or a test
    Need need = Need::None;

    bool operator==(const Traits&) const = default;
  };

  PreciseValues() = default;
  // Graphs that share states must agree on their formats, so they are studied together first.
  explicit PreciseValues(std::span<const Graph* const> graphs);

  // One flag for each value of one of those graphs, or of what a pass has made of it.
  std::vector<bool> find(const Graph& graph) const;

 private:
  std::map<std::string, Traits> states_;
};

// Whether a matmul or a convolution works in fp32, and is never quantised.
bool multiplies_precisely(const Node& node, const std::vector<bool>& is_precise);

}  // namespace tilecast
