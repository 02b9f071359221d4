// The graph builder, its values and the reference interpreter. compositions.cpp adds more methods to Value.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cctype>

#include "arrays.h"
#include "bindings.h"
#include "compiler/optimise/optimise.h"
#include "compositions.h"
#include "graph/elements.h"
#include "graph/interpreter.h"
#include "graph/queries.h"
#include "graph/rules.h"
#include "graph/stack.h"
#include "graph/value.h"

NB_MAKE_OPAQUE(tilecast::States)

namespace nb = nanobind;
using namespace nb::literals;

namespace tilecast {
namespace {

Format format_from(nb::handle dtype) { return format_of(nb::module_::import_("numpy").attr("dtype")(dtype)); }

// Weights and states may also be in fp8, which never reaches NumPy.
Format storage_from(nb::handle dtype) {
  const nb::object type = nb::module_::import_("numpy").attr("dtype")(dtype);
  return nb::cast<std::string>(type.attr("name")) == "float8_e4m3fn" ? Format::F8 : format_of(type);
}

nb::object to_array(const Tensor& tensor) {
  const NewArray made = new_array(tensor.type.format, tensor.type.shape);
  std::ranges::copy(tensor.bytes.data, made.bytes.begin());
  return made.array;
}

std::vector<nb::any> run_interpreter(const Graph& graph, const std::vector<nb::any>& arrays, States* states) {
  std::vector<Tensor> tensors;
  for (const nb::object& array : arrays) {
    const BorrowedArray borrowed = borrow_array(array);
    tensors.push_back({{borrowed.format, borrowed.shape}, borrowed.bytes});
  }
  {
    const nb::gil_scoped_release release;
    tensors = states != nullptr ? interpret(graph, tensors, *states) : interpret(graph, tensors);
  }
  std::vector<nb::any> outputs;
  for (const Tensor& tensor : tensors) outputs.push_back(nb::borrow<nb::any>(to_array(tensor)));
  return outputs;
}

std::vector<std::string> names_of(const std::vector<Graph::Port>& ports) {
  std::vector<std::string> names;
  for (const Graph::Port& port : ports) names.push_back(port.name);
  return names;
}

std::vector<std::string> inputs_behind(const Value& value) {
  const Graph& graph = value.builder().graph();
  const std::vector<bool> needed = find_needed(graph, {value});
  std::vector<Graph::Port> ports = graph.inputs;
  std::erase_if(ports, [&](const Graph::Port& port) { return !needed[index_of(port.value)]; });
  return names_of(ports);
}

void bind_arithmetic(nb::module_& module) {
  nb::enum_<Arithmetic> arithmetic(module, "Arithmetic");
  for (size_t op = 0; op < kArithmetic.size(); ++op) {
    std::string name(kArithmetic[op].name);
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::toupper(letter); });
    arithmetic.value(name.c_str(), static_cast<Arithmetic>(op));
  }
}

void bind_operator(nb::class_<Value>& value, const char* name, Arithmetic op) {
  value.def(name, [op](const Value& a, const Value& b) { return a.apply(op, b); });
  value.def(name, [op](const Value& a, double b) { return a.apply(op, b); });
}

void bind_value(nb::class_<Value>& value) {
  value.def_prop_ro("shape", &Value::shape)
      .def_prop_ro("rank", &Value::rank)
      .def_prop_ro("dtype", [](const Value& x) { return nb::borrow<nb::any>(dtype_of(x.format())); })
      .def_prop_ro("is_float", [](const Value& x) { return is_float(x.format()); })
      .def(
          "contents",
          [](const Value& x) {
            const std::optional<Constant> constant = x.builder().contents(x);
            return nb::borrow<nb::any>(constant ? to_array(Tensor::of(*constant, x.format())) : nb::none());
          },
          "A copy of the elements as an array, or None unless the value is a constant with data.")
      .def("inputs_behind", inputs_behind, "The names of the graph's inputs that the value depends on.")
      .def("axis", &Value::axis)
      .def("extent", &Value::extent)
      .def("scalar", &Value::scalar)
      .def("convert", [](const Value& x, nb::handle dtype) { return x.convert(format_from(dtype)); })
      .def("reshape", &Value::reshape)
      .def("transpose", &Value::transpose)
      .def("broadcast", &Value::broadcast)
      .def("move_axis", &Value::move_axis)
      .def("squeeze", &Value::squeeze)
      .def("unsqueeze", &Value::unsqueeze)
      .def("slice", &Value::slice, "axis"_a, "start"_a, "count"_a, "step"_a = 1)
      .def("gather", &Value::gather, "indices"_a, "axis"_a = 0)
      .def(
          "scatter",
          [](const Value& x, const Value& indices, const Value& rows, int64_t axis) {
            return x.with(x.builder().scatter(x, indices, rows, axis));
          },
          "indices"_a, "rows"_a, "axis"_a = 0)
      .def("reduce", &Value::reduce)
      .def("select", [](const Value& condition, const Value& a, const Value& b) { return select(condition, a, b); })
      .def("apply", nb::overload_cast<Arithmetic>(&Value::apply, nb::const_))
      .def("apply", nb::overload_cast<Arithmetic, const Value&>(&Value::apply, nb::const_))
      .def("apply", nb::overload_cast<Arithmetic, double>(&Value::apply, nb::const_));
  bind_operator(value, "__add__", Arithmetic::Add);
  bind_operator(value, "__sub__", Arithmetic::Sub);
  bind_operator(value, "__mul__", Arithmetic::Mul);
  bind_operator(value, "__truediv__", Arithmetic::Div);
}

Value add_state(GraphBuilder& builder, const std::string& name, nb::handle dtype, const Shape& shape,
                const Value* initial, std::optional<int64_t> spread_axis, nb::handle storage) {
  primitive::State state{.name = name, .spread_axis = spread_axis};
  if (initial != nullptr) {
    const Constant* constant = constant_of(builder.node(*initial));
    builder.require(constant != nullptr, "a state's initial value must be a constant");
    state.initial = *constant;
  }
  if (!storage.is_none()) state.storage = storage_from(storage);
  return {builder, builder.state(std::move(state), {format_from(dtype), shape})};
}

Value unpack(const std::string& name, const std::vector<Value>& operands) {
  const Value& codes = operands.at(0);
  const Format format = parse_precision(name).value();
  const Shape shape = codes.shape_with(-2, codes.extent(-2) * (is_half_byte(format) ? 2 : 1));
  return codes.with(
      codes.builder().add(primitive::Unpack{format}, {operands.begin(), operands.end()}, {Format::F32, shape}));
}

void bind_builder(nb::module_& module) {
  nb::class_<GraphBuilder>(module, "GraphBuilder")
      .def(nb::new_([] { return std::make_shared<GraphBuilder>(); }))
      .def("set_layer", &GraphBuilder::set_layer)
      .def("input",
           [](GraphBuilder& builder, const std::string& name, nb::handle dtype, const Shape& shape) {
             return Value(builder, builder.input(name, {format_from(dtype), shape}));
           })
      .def("output", [](GraphBuilder& builder, const std::string& name, const Value& x) { builder.output(name, x); })
      .def("state", add_state, "name"_a, "dtype"_a, "shape"_a, "initial"_a.none() = nb::none(),
           "spread_axis"_a.none() = nb::none(), "storage"_a.none() = nb::none(),
           "`initial` is a constant value of this builder. `storage` is a dtype.")
      .def("update", [](GraphBuilder& builder, const Value& state, const Value& x) { builder.update(state, x); })
      .def("finish", &GraphBuilder::finish)
      .def(
          "constant",
          [](GraphBuilder& builder, nb::handle array) {
            const BorrowedArray borrowed = borrow_array(array);
            return Value(builder, builder.constant({borrowed.format, borrowed.shape}, borrowed.bytes));
          },
          "Borrows the array's memory.")
      .def(
          "raw_constant",
          [](GraphBuilder& builder, nb::handle dtype, const Shape& shape, nb::handle data) {
            const Bytes bytes = data.is_none() ? Bytes() : borrow_array(data).bytes;
            return Value(builder, builder.constant({format_from(dtype), shape}, bytes));
          },
          "dtype"_a, "shape"_a, "data"_a.none(),
          "Borrows an array of bytes at any alignment. With None, the model can only be timed.")
      .def("literal", [](GraphBuilder& builder, const Constant& constant,
                         nb::handle dtype) { return Value(builder, builder.literal(constant, storage_from(dtype))); })
      .def("broadcast_shape", &GraphBuilder::broadcast_shape);
}

}  // namespace

void bind_graph(nb::module_& module) {
  module.attr("MAX_MODEL_RANK") = kMaxModelRank;
  module.attr("MAX_NODES") = kMaxNodes;
  bind_arithmetic(module);
  nb::class_<States>(module, "States").def(nb::init<>());
  nb::class_<Graph>(module, "Graph")
      .def_prop_ro("input_names", [](const Graph& graph) { return names_of(graph.inputs); })
      .def_prop_ro("output_names",
                   [](const Graph& graph) {
                     return names_of({graph.outputs.begin(), graph.outputs.end() - std::ssize(graph.counts)});
                   })
      .def("__str__", [](const Graph& graph) { return to_text(graph); })
      .def("verify", [](const Graph& graph) { verify(graph); })
      .def(
          "optimised", [](const Graph& graph) { return optimise(graph); }, nb::call_guard<nb::gil_scoped_release>())
      .def("interpret", run_interpreter, "arrays"_a, "states"_a = nb::none(),
           "Runs the reference interpreter on arrays in the inputs' order.");
  nb::class_<Constant>(module, "Constant")
      .def(
          "__init__",
          [](Constant* self, nb::handle dtype, const Shape& shape, nb::handle data) {
            check_shape(shape);
            new (self) Constant(
                dense_constant(storage_from(dtype), shape, data.is_none() ? Bytes() : borrow_array(data).bytes));
          },
          "dtype"_a, "shape"_a, "data"_a.none(),
          "Weights that several graphs can share. Borrows an array of bytes at any alignment; None is for timing only.")
      .def_static(
          "stacked",
          [](const std::vector<Constant>& parts) {
            const auto is_like_first = [&](const Constant& part) { return part.view.shape == parts[0].view.shape; };
            if (parts.empty() || !std::ranges::all_of(parts, is_like_first))
              fail(ErrorKind::Model, "only constants of one shape can be stacked");
            return stacked(parts);
          },
          "Along a new first axis, without a copy.")
      .def_prop_ro("shape", [](const Constant& constant) { return constant.view.shape; });
  nb::class_<Value> value(module, "Value");
  bind_value(value);
  bind_builder(module);
  module.def("concat", concat);
  module.def("unpack", unpack, "format"_a, "operands"_a, "The operands are those of primitive::Unpack.");
  module.def(
      "paged_attention",
      [](const std::vector<Value>& operands, double scale, double soft_cap, int64_t block_rows, bool by_blocks) {
        const Value& queries = operands.at(0);
        return queries.with(queries.builder().paged_attention({scale, soft_cap, block_rows, by_blocks},
                                                              {operands.begin(), operands.end()}));
      },
      "operands"_a, "scale"_a, "soft_cap"_a, "block_rows"_a, "by_blocks"_a = false,
      "The operands are those of primitive::PagedAttention.");
  bind_compositions(module, value);
  bind_experts(module, value);
  bind_host_ops(module, value);
  bind_control_flow(module);
}

}  // namespace tilecast
