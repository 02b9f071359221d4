// The reference interpreter: the plainest statement of what each primitive means. It shares no code with the SIMD
// loops.
//
// A primitive computes in double, or in exact 64-bit integers. Between nodes, 16-bit floats are held in fp32.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace tilecast {

// Dense, row-major elements in the type's format.
struct Tensor {
  TensorType type;
  Bytes bytes;

  static Tensor of(const Constant& constant, Format format);
  static Tensor of_floats(const TensorType& type, const std::vector<double>& values);
  static Tensor of_integers(const TensorType& type, const std::vector<int64_t>& values);
  std::vector<double> floats() const;
  std::vector<int64_t> integers() const;
};

// Inputs and outputs are in the graph's order. An index out of range is an ErrorKind::Run.
std::vector<Tensor> interpret(const Graph& graph, std::span<const Tensor> inputs);
// The same, with states that last from call to call.
using States = std::map<std::string, Constant>;
std::vector<Tensor> interpret(const Graph& graph, std::span<const Tensor> inputs, States& states);

// The result of any node but an Input or a State. Views share their operand's bytes.
Constant evaluate(const Node& node, std::span<const Constant> operands);

}  // namespace tilecast
