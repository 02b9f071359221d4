// What a mixture of experts is built from: the grouped matmul, and constants stacked without a copy.
#include <nanobind/stl/vector.h>

#include "compositions.h"
#include "graph/queries.h"
#include "graph/stack.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tilecast {
namespace {

Value grouped_matmul(const Value& rows, const Value& weights, const Value& sizes, int64_t picks, const Value* bias,
                     const Value* scales, int64_t banks) {
  ValueList operands = {rows, weights, sizes};
  for (const Value* optional : {scales, bias}) {
    if (optional != nullptr) operands.push_back(*optional);
  }
  Shape shape = {rows.extent(0), weights.extent(-1)};
  if (banks > 1) shape.insert(shape.begin() + 1, banks);
  const primitive::GroupedMatMul grouped{picks, scales != nullptr, bias != nullptr, banks};
  return rows.with(rows.builder().add(grouped, operands, {rows.format(), shape}));
}

Value stack(const std::vector<Value>& values) {
  if (values.empty()) fail(ErrorKind::Model, "there is nothing to stack");
  GraphBuilder& builder = values[0].builder();
  const TensorType type = builder.type(values[0]);
  std::vector<Constant> parts;
  for (const Value& value : values) {
    const Node& node = builder.node(value);
    builder.require(constant_of(node) != nullptr, "only constants can be stacked, and part {} is none", parts.size());
    builder.require(node.type == type, "part {} of a stack is {}, but the first is {}", parts.size(),
                    to_text(node.type), to_text(type));
    parts.push_back(*constant_of(node));
  }
  return {builder, builder.literal(stacked(parts), type.format)};
}

}  // namespace

void bind_experts(nb::module_& module, nb::class_<Value>& value) {
  value.def("grouped_matmul", grouped_matmul, "weights"_a, "sizes"_a, "picks"_a, "bias"_a.none() = nb::none(),
            "scales"_a.none() = nb::none(), "banks"_a = 1,
            "Rows [R, K], in runs of `sizes` [E], times weights [E, K, N].");
  module.def("stack", stack, "Constants along a new first axis. Their memory is borrowed.");
}

}  // namespace tilecast
