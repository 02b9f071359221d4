// How an entry's commands relate to the model, for reports and comparisons. Running and timing never read it.
//
// A *node* is a layer as fusion left it. A *join* is a layer whose commands do the work of several nodes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/format.h"
#include "support/shape.h"

namespace tilecast {

struct Diagram {
  enum class Role : uint8_t { Activation, Weights, State };
  // Bands: in shared memory a few rows at a time, and never whole.
  enum class Place : uint8_t { Host, Dram, Shared, Bands, Scratchpad };

  // One that passes between nodes, or that a node shares with the world outside the call.
  struct Tensor {
    std::string name;  // of a port, a state or a variable
    Role role = Role::Activation;
    Format format = Format::F32;
    Shape shape;         // as it is stored, before it is spread over chiplets
    uint8_t places = 0;  // a bit for each place where some of it lies

    void add(Place place) { places = static_cast<uint8_t>(places | 1U << static_cast<unsigned>(place)); }
    bool lies_in(Place place) const { return (places >> static_cast<unsigned>(place) & 1U) != 0; }
  };

  struct Node {
    std::string name;  // its layer's
    std::string kind;
    std::vector<std::string> sources;  // the model's own layers that it stands for
    std::vector<int32_t> inputs;
    std::vector<int32_t> outputs;
  };

  struct Join {
    struct Part {
      int32_t node = 0;
      double engine_ns = 0;  // as the compiler estimated it
      int64_t macs = 0;
    };

    std::string name;  // its layer's
    std::vector<Part> parts;
  };

  std::vector<Tensor> tensors;
  std::vector<Node> nodes;  // in the order of their first ops
  std::vector<Join> joins;
};

}  // namespace tilecast
