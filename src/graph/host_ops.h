// How the graph sees the table of host ops.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/value.h"
#include "host_ops/table.h"

namespace tilecast {

// Makes one node for each result.
std::vector<Value> host_op(const std::string& op, const std::vector<Value>& inputs,
                           const std::vector<double>& attributes = {});

host::Signature signature_of(const Graph& graph, const primitive::HostOp& call, std::span<const ValueId> inputs);
Constant evaluate_on_host(const primitive::HostOp& call, Format format, std::span<const Constant> operands);
host::Array host_array(const Constant& constant, Format format);

}  // namespace tilecast
