#include "graph/host_ops.h"

#include "graph/elements.h"

namespace tilecast {

std::vector<Value> host_op(const std::string& op, const std::vector<Value>& inputs,
                           const std::vector<double>& attributes) {
  GraphBuilder& builder = inputs.front().builder();
  const ValueList operands(inputs.begin(), inputs.end());
  primitive::HostOp call{op, attributes};
  host::Signature signature;
  builder.in_layer([&] { signature = signature_of(builder.graph(), call, operands); });
  std::vector<Value> results;
  for (const host::Array& result : signature.results) {
    results.emplace_back(builder, builder.add(call, operands, {result.format, result.shape}));
    ++call.result;
  }
  return results;
}

host::Signature signature_of(const Graph& graph, const primitive::HostOp& call, std::span<const ValueId> inputs) {
  std::vector<host::Array> types;
  for (const ValueId input : inputs) types.push_back({graph[input].type.format, graph[input].type.shape});
  return host::signature_of(call.name, {types, call.attributes});
}

host::Array host_array(const Constant& constant, Format format) {
  if (!is_float(format)) return {format, constant.view.shape, read_integers(constant)};
  host::Array array{format, constant.view.shape};
  for (const double value : read_floats(constant)) array.words.push_back(std::bit_cast<int64_t>(value));
  return array;
}

Constant evaluate_on_host(const primitive::HostOp& call, Format format, std::span<const Constant> operands) {
  std::vector<host::Array> inputs;
  for (const Constant& operand : operands) inputs.push_back(host_array(operand, operand.source->format));
  const host::Array result = std::move(host::run(call.name, {inputs, call.attributes})[call.result]);
  if (!is_float(format)) return store(format, result.shape, result.words);
  std::vector<double> values;
  for (const int64_t word : result.words) values.push_back(std::bit_cast<double>(word));
  return store(working_format(format), result.shape, values);
}

}  // namespace tilecast
