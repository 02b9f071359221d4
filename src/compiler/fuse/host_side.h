// Lowers host ops. On the host a value keeps the model's own type, and is converted only on its way to the device.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "compiler/fuse/op_builder.h"

namespace tilecast {

// Gives a host op its operands.
Op host_op_on(const OpGraph& graph, HostOp host, const std::vector<Stored>& inputs, const std::vector<Stored>& outputs);

class HostSide {
 public:
  HostSide(OpBuilder& builder, const Graph& graph) : builder_(builder), graph_(graph), exact_(graph.nodes.size()) {}

  void add_input(ValueId value, const Stored& given) { exact_[index_of(value)] = given; }
  // The nodes for the results of one call share one op.
  void lower(ValueId value, const primitive::HostOp& call);
  // Where the host finds an output of the model.
  Stored output(ValueId value);

 private:
  TensorId new_tensor(Format format, const Shape& shape) { return builder_.graph().add({format, shape, kHost}); }
  Stored converted(const Stored& from, Format format);
  // Empty unless the value is a view of an input or of a host op's result.
  std::optional<Stored> exact(ValueId value);
  Stored from_device(ValueId value);
  Stored operand(ValueId value);
  TensorList emit(const Node& node, const primitive::HostOp& call);

  OpBuilder& builder_;
  const Graph& graph_;
  std::vector<std::optional<Stored>> exact_;
  std::map<std::tuple<std::string, std::vector<double>, ValueList>, TensorList> calls_;
};

}  // namespace tilecast
