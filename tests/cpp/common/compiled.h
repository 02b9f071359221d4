// Compiles a graph, and runs or times the result.
#pragma once

#include <memory>
#include <vector>

#include "compiler/pipeline.h"
#include "graph/interpreter.h"
#include "profiler/profile.h"
#include "runtime/runtime.h"

namespace tilecast {

using Compiled = std::shared_ptr<const Executable>;

inline Compiled compiled(const Graph& graph, const Target& target, const CompileOptions& options = {}) {
  return std::make_shared<const Executable>(compile(graph, target, options));
}

inline Summary summary_of(const Compiled& executable) { return Profile(executable, 1, 1).summary(); }

inline std::vector<Tensor> run(const Compiled& executable, Runtime& runtime, int32_t entry,
                               const std::vector<Tensor>& inputs) {
  std::vector<std::span<const std::byte>> given;
  given.reserve(inputs.size());
  for (const Tensor& input : inputs) given.push_back(input.bytes.data);
  const std::vector<Port>& ports = executable->entries[entry].outputs;
  std::vector<std::vector<std::byte>> results;
  results.reserve(ports.size());
  for (const Port& port : ports) results.emplace_back(element_count(port.shape) * size_bytes(port.format));
  runtime.run(entry, given, std::vector<std::span<std::byte>>(results.begin(), results.end()));
  std::vector<Tensor> outputs;
  outputs.reserve(ports.size());
  for (size_t at = 0; at < ports.size(); ++at) {
    outputs.push_back({{ports[at].format, ports[at].shape}, Bytes::own(std::move(results[at]))});
  }
  return outputs;
}

inline std::vector<Tensor> run(const Compiled& executable, const std::vector<Tensor>& inputs,
                               const RuntimeOptions& options = {}) {
  Runtime runtime(executable, options);
  return run(executable, runtime, 0, inputs);
}

}  // namespace tilecast
