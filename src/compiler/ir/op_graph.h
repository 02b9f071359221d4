// The graph once it is fused: ops in a valid order, on tensors that really exist in some memory.
//
// Views are gone, absorbed by the kernels' accesses. A tensor is dense and has at least one axis. Several ops may each
// write a box of it. A kernel's output has one axis for each of its parallel axes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/geometry.h"
#include "compute_library/kernel.h"
#include "executable/executable.h"
#include "graph/graph.h"

namespace tilecast {

enum class TensorId : int32_t {};
using TensorList = SmallList<TensorId>;
using OpNumbers = SmallList<size_t>;
inline size_t index_of(TensorId id) { return static_cast<size_t>(id); }

// In place of a chiplet's number.
inline constexpr int32_t kHost = -1;

struct DenseTensor {
  Format format = Format::F32;
  Shape shape;
  int32_t chiplet = 0;
  std::optional<Constant> constant;
  // Set if ops update it in place, so that their order matters. It then has a fixed home in DRAM. Without a name, it is
  // this graph's alone.
  std::shared_ptr<const primitive::State> state;
  std::optional<ValueId> value;   // the first of the graph's values that is stored in it
  std::optional<int32_t> origin;  // the number, in the fused graph, of the tensor that it is a part of

  int64_t bytes() const { return element_count(shape) * size_bytes(format); }
};

// Copies between chiplets, devices and the host: box i goes from input i to output i.
struct Exchange {
  struct Move {
    Box source;
    Shape destination;
  };

  std::vector<Move> moves;
  std::string collective;  // its name, if it joins devices
};

struct Op {
  std::variant<Kernel, HostOp, Exchange> work;  // a host op's addresses count from the start of each operand
  TensorList inputs;
  TensorList outputs;
  int32_t layer = 0;
  int64_t macs = 0;  // useful ones

  const Kernel* kernel() const { return std::get_if<Kernel>(&work); }
  Kernel* kernel() { return std::get_if<Kernel>(&work); }
  // Numbered as a kernel's operands.
  size_t operands() const { return inputs.size() + outputs.size(); }
  TensorId operand(size_t index) const {
    return index < inputs.size() ? inputs[index] : outputs[index - inputs.size()];
  }
  TensorId& operand(size_t index) { return index < inputs.size() ? inputs[index] : outputs[index - inputs.size()]; }
};

struct OpGraph {
  // A tensor on the host, in the model's own type and layout.
  struct Port {
    std::string name;
    Shape shape;
    TensorId tensor{};
  };

  std::vector<DenseTensor> tensors;
  std::vector<Op> ops;
  std::vector<Layer> layers;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::vector<std::string>> sources;  // in the fused graph: the model's layers in each layer

  const DenseTensor& operator[](TensorId id) const { return tensors[index_of(id)]; }
  TensorId add(DenseTensor tensor);
  // Of a kernel's operand.
  Box footprint(const Op& op, size_t operand) const;
};

// The part of a kernel op inside a box of its axes.
Op restricted(const Op& op, const Box& box);

// Equal for constants that hold the same elements in the same layout.
using ConstantKey = std::vector<int64_t>;
ConstantKey key_of(const Constant& constant, Format format);

// Of a graph that is not yet sharded: weights, inputs and outputs once each, and states once each way; of a table, only
// the rows gathered or scattered. Experts' weights are left to the profiler, which sees those that a call chooses.
int64_t compulsory_bytes(const OpGraph& graph);

std::string to_text(const OpGraph& graph, const Op& op);
std::string to_text(const OpGraph& graph);
void verify(const OpGraph& graph);

}  // namespace tilecast
