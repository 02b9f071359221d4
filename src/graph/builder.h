// Makes a graph node by node, so that a bad graph cannot exist. A broken rule is an ErrorKind::Model naming the layer.
//
// Nodes are folded as they are made (graph/folding.h), so a method may return a Literal or one of its operands.
// Operands broadcast by NumPy's rules, and a negative axis counts from the end. Limits are in graph/rules.h.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"
#include "support/error.h"

namespace tilecast {

class SizeTable;

class GraphBuilder : public std::enable_shared_from_this<GraphBuilder> {
 public:
  GraphBuilder() = default;
  // For rewriting a graph: its layers keep their numbers.
  explicit GraphBuilder(std::vector<std::string> layer_names);

  void reserve(size_t nodes) { graph_.nodes.reserve(nodes); }

  // The layer that the nodes made from now on belong to.
  void set_layer(const std::string& name);
  void set_layers(LayerList layers) { layers_ = std::move(layers); }
  const LayerList& layers() const { return layers_; }
  std::string layer_name() const { return layers_.empty() ? "" : graph_.layer_names[layers_.front()]; }
  // Records that an existing node also stands for these layers.
  void merge_layers(ValueId value, const LayerList& layers);

  ValueId input(std::string name, TensorType type);
  void output(std::string name, ValueId value);
  // The state of this name, which is made when it is first asked for.
  ValueId state(primitive::State state, const TensorType& type);
  void update(ValueId state, ValueId value);
  // Hands over the graph, and leaves the builder empty.
  Graph finish();

  ValueId literal(Constant constant, Format format);
  // Borrows dense bytes. With none, the constant has no data and the model can only be timed.
  ValueId constant(const TensorType& type, Bytes bytes);
  ValueId floats(const TensorType& type, const std::vector<double>& values);
  ValueId integers(const TensorType& type, const std::vector<int64_t>& values);
  ValueId full(const TensorType& type, double value);
  // Full of the result of reducing no elements by `op`.
  ValueId identity(const TensorType& type, Arithmetic op);

  ValueId elementwise(Arithmetic op, ValueList operands);
  ValueId convert(ValueId x, Format format);
  ValueId reshape(ValueId x, Shape shape);
  ValueId transpose(ValueId x, Shape order);
  ValueId slice(ValueId x, Shape starts, Shape steps, Shape shape);
  ValueId broadcast(ValueId x, Shape shape);
  ValueId concat(ValueList parts, int64_t axis);
  ValueId pad(ValueId x, Shape before, const Shape& after, double fill = 0);
  ValueId gather(ValueId table, ValueId indices, int64_t axis = 0);
  ValueId scatter(ValueId table, ValueId indices, ValueId rows, int64_t axis = 0);
  ValueId reduce(Arithmetic op, ValueId x, Shape axes);
  // Both have at least two axes.
  ValueId matmul(ValueId left, ValueId right);
  ValueId conv(ValueId x, ValueId weights, SlidingWindow window, const Shape& pads_after, int64_t groups = 1);
  ValueId pool(Arithmetic op, ValueId x, Shape kernel, SlidingWindow window, const Shape& pads_after);
  ValueId attention(ValueId q, ValueId k, ValueId v, std::optional<ValueId> bias, double scale);
  // The operands are in the order of PagedAttention::Operand, and do not broadcast.
  ValueId paged_attention(primitive::PagedAttention attention, ValueList operands);
  // Any primitive but Input, with its result's type spelt out.
  ValueId add(Primitive primitive, ValueList inputs, TensorType type);

  // What graph/bounded.h builds on.
  struct Bound {
    ValueId whole{};
    std::map<int64_t, ValueId> counts;  // by axis
  };
  ValueId with_bound(const Bound& bound);
  const Bound* bound_of(ValueId value) const;
  // The same elements under a number of their own.
  ValueId alias(ValueId value);
  void note_live_part(const Graph::LivePart& part, int64_t bound);
  SizeTable& sizes();

  // References stay valid only until the next node is made.
  const Graph& graph() const { return graph_; }
  const Node& node(ValueId value) const;
  TensorType type(ValueId value) const { return node(value).type; }
  Shape shape(ValueId value) const { return node(value).type.shape; }
  Format format(ValueId value) const { return node(value).type.format; }
  // Empty unless the value is a Literal with data. graph/elements.h reads it.
  std::optional<Constant> contents(ValueId value) const;

  // An axis of a tensor of this rank, counted from the front.
  int64_t axis_index(int64_t axis, int64_t rank) const;
  Shape broadcast_shape(const Shape& a, const Shape& b) const;

  template <typename... Args>
  void require(bool holds, fmt::format_string<Args...> message, Args&&... args) const {
    if (!holds) refuse(ErrorKind::Model, fmt::format(message, std::forward<Args>(args)...));
  }
  // Throws, naming the current layer.
  [[noreturn]] void refuse(ErrorKind kind, const std::string& message) const;
  // Runs a check from graph/rules.h, and adds the current layer to its error.
  template <typename Check>
  void in_layer(const Check& check) const {
    try {
      check();
    } catch (const Error& error) {
      refuse(error.kind(), error.what());
    }
  }

 private:
  ValueId append(Node node);
  Shape slid_shape(ValueId x, const Shape& kernel, const SlidingWindow& window, const Shape& pads_after) const;
  void broadcast_batches(ValueList& matrices);

  Graph graph_;
  LayerList layers_;
  std::unordered_map<std::string, int32_t> layer_numbers_;
  std::unordered_map<std::string, ValueId> states_;
  std::unordered_set<ValueId> updated_;
  std::unordered_map<ValueId, Bound> bounds_;
  std::shared_ptr<SizeTable> sizes_;
};

}  // namespace tilecast
