// What lowering keeps track of: where each value of the graph is stored, and the ops made so far.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/op_graph.h"
#include "compiler/ir/precise_values.h"
#include "graph/queries.h"

namespace tilecast {

using LayerNames = SmallList<std::string, 1>;

// An op graph with one op per node that does work.
struct LoweredGraph {
  OpGraph graph;
  std::vector<LayerNames> source_layers;  // for each op
};

struct Stored {
  TensorId tensor{};
  View view;
};

class OpBuilder {
 public:
  OpBuilder(const Graph& graph, Format precision, const PreciseValues& precise, const Target& target);

  const Target& target() const { return target_; }
  // Later calls are for this node.
  void begin(ValueId value);
  void define(Stored stored);
  Format result_format() const { return formats_[index_of(current_)]; }

  bool is_precise_product(const Node& node) const { return multiplies_precisely(node, is_precise_); }

  bool is_literal(ValueId value) const;
  // A literal's view is its source's.
  const View& view_of(ValueId value) const;
  // A literal is packed with its axes in `order`. A layer gets its operands in the precision, even precise ones.
  Stored stored(ValueId value, const Shape& order);
  Stored stored(ValueId value);

  TensorId new_tensor(const Shape& shape) { return graph().add({result_format(), shape}); }
  // Starts a kernel op whose result is a new tensor with one axis per parallel axis.
  Op new_op(const Shape& parallel, const Shape& reduction = {});
  void add_input(Op& op, TensorId tensor, Access access) const;
  Access access(const Stored& stored, std::span<const int> axes) const;
  // A term of the body, for a kernel that walks the value's axes in `order`, regrouped as `domain`.
  Term term(Op& op, ValueId value, const Shape& order, const Shape& domain);
  void emit(Op op, const std::string& kind);
  void emit(Op op, const std::string& kind, LayerNames names);
  // An op that copies a value, walking its axes in `order`, to a place in a tensor.
  Op copy_into(TensorId tensor, const View& place, ValueId value, const Shape& order);
  // A dense copy of a value, with its axes in their natural order.
  Stored copy(ValueId value, std::optional<Format> format = std::nullopt);

  OpGraph& graph() { return result_.graph; }
  LoweredGraph finish() { return std::move(result_); }

 private:
  bool is_read_by_layer(ValueId value) const;
  Stored pack(const Node& literal, const Shape& order, Format float_format);
  TensorId rounded(TensorId tensor);

  const Graph& source_;
  const Target& target_;
  Format precision_;
  std::vector<bool> is_precise_;
  std::vector<Format> formats_;
  ValueId current_{};
  std::vector<std::optional<Stored>> stored_;
  std::map<ConstantKey, TensorId> packed_;
  std::map<TensorId, TensorId> rounded_;
  LoweredGraph result_;
};

// The format of a value inside a kernel.
inline Format kernel_format(Format format) { return is_float(format) ? Format::F32 : format; }

}  // namespace tilecast
