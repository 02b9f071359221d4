// What a pass that is written in Python sees of a graph.
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "arrays.h"
#include "bindings.h"
#include "graph/change_size.h"
#include "graph/rewriter.h"

namespace nb = nanobind;

namespace tilecast {
namespace {

Graph rewritten(const Graph& graph, const nb::callable& rule, const std::function<Graph(const Graph&)>& rewrite_body) {
  std::map<const Graph*, std::shared_ptr<const Graph>> bodies;
  Graph result = Rewriter::run(graph, [&](Rewriter& rewriter, ValueId value) -> std::optional<Value> {
    const Node& node = graph[value];
    if (const auto* old = as<primitive::Control>(node)) {
      primitive::Control control = *old;
      for (std::shared_ptr<const Graph>& body : control.bodies) {
        std::shared_ptr<const Graph>& known = bodies[body.get()];
        if (!known) known = std::make_shared<const Graph>(rewrite_body(*body));
        body = known;
      }
      ValueList inputs;
      for (const ValueId input : node.inputs) inputs.push_back(rewriter[input]);
      return Value(rewriter.builder(), rewriter.builder().add(control, inputs, node.type));
    }
    if (is_any_of<primitive::State, primitive::Update>(node)) return std::nullopt;
    // The function outlives the rewriter if the rule keeps it, so it is disarmed afterwards.
    const auto live = std::make_shared<Rewriter*>(&rewriter);
    const std::shared_ptr<void> disarm(nullptr, [&](void*) { *live = nullptr; });
    const auto value_of = [live, value](size_t earlier) {
      if (*live == nullptr || earlier >= index_of(value)) {
        fail(ErrorKind::Input, "a rule can use the values only of nodes before its own, and only while it runs");
      }
      return (**live)[static_cast<ValueId>(earlier)];
    };
    return nb::cast<std::optional<Value>>(
        rule(index_of(value), rewriter.builder().shared_from_this(), nb::cpp_function(value_of)));
  });
  result.sizes = graph.sizes;  // for timing to name. Without live parts, they get no tiers
  return result;
}

}  // namespace

void bind_rewriting(nb::module_& module) {
  nb::class_<Node>(module, "Node")
      .def_prop_ro("op", [](const Node& node) { return name_of(node.primitive); })
      .def_prop_ro("text", [](const Node& node) { return to_text(node.primitive); })
      .def_prop_ro("inputs",
                   [](const Node& node) {
                     std::vector<size_t> inputs;
                     for (const ValueId input : node.inputs) inputs.push_back(index_of(input));
                     return inputs;
                   })
      .def_prop_ro("shape", [](const Node& node) { return node.type.shape; })
      .def_prop_ro("dtype", [](const Node& node) { return nb::borrow<nb::any>(dtype_of(node.type.format)); })
      .def_ro("layers", &Node::layers);
  module.def("nodes_of", [](const Graph& graph) { return graph.nodes; });
  module.def("layer_names_of", [](const Graph& graph) { return graph.layer_names; });
  module.def("builder_of", [](const Value& value) { return value.builder().shared_from_this(); });
  module.def(
      "change_size",
      [](const Graph& graph, int64_t from, int64_t to, std::optional<int64_t> batch_axis) {
        return change_size(graph, {from, to, batch_axis});
      },
      nb::arg("graph"), nb::arg("old"), nb::arg("new"), nb::arg("batch_axis").none(), WithoutGil());
  module.def("rewritten", rewritten,
             "The rule takes a node's number, the new builder, and a function from earlier numbers to new values.");
}

}  // namespace tilecast
