#include "compiler/ir/op_graph.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "support/error.h"
#include "support/overloaded.h"
#include "support/text.h"

namespace tilecast {
namespace {

std::string name_of(const OpGraph& graph, TensorId id) {
  return fmt::format("{}{}", graph[id].constant ? "w" : "t", index_of(id));
}

std::string declaration(const OpGraph& graph, TensorId id) {
  const DenseTensor& tensor = graph[id];
  return fmt::format("{}: {}{} on {}{}", name_of(graph, id), name_of(tensor.format), shape_text(tensor.shape),
                     tensor.chiplet == kHost ? "host" : std::to_string(tensor.chiplet),
                     tensor.state ? fmt::format(", state \"{}\"", printable(tensor.state->name)) : "");
}

void append_identity(const Constant& constant, std::vector<int64_t>& key) {
  key.insert(key.end(), {std::bit_cast<int64_t>(constant.source.get()), constant.view.offset});
  key.insert(key.end(), constant.view.shape.begin(), constant.view.shape.end());
  key.insert(key.end(), constant.view.strides.begin(), constant.view.strides.end());
  if (constant.scale) append_identity(*constant.scale, key);
}

bool lies_inside(const Access& access, const DenseTensor& tensor) {
  int64_t lowest = access.offset;
  int64_t highest = access.offset;
  for (const Dim& dim : access.dims) {
    if (dim.size == 0) return true;
    (dim.stride < 0 ? lowest : highest) += dim.stride * (dim.size - 1);
  }
  return lowest >= 0 && highest < element_count(tensor.shape);
}

void verify_kernel(const OpGraph& graph, const Op& op, const Kernel& kernel) {
  const std::string& layer = graph.layers[op.layer].name;
  ensure(op.outputs.size() == 1 && op.inputs.size() == kernel.inputs.size(), "{} has the wrong operands", layer);
  for (size_t index = 0; index < op.operands(); ++index) {
    const DenseTensor& tensor = graph[op.operand(index)];
    ensure(kernel.operand(index).format == tensor.format, "operand {} of {} has the wrong format", index, layer);
    ensure(kernel.reads_pool(index) || lies_inside(kernel.operand(index), tensor), "operand {} of {} leaves its tensor",
           index, layer);
  }
  for (size_t index = 0; index < kernel.body.size(); ++index) {
    for (const Term& term : kernel.body[index].sources) {
      ensure(term.kind != Term::Kind::Step || term.value < static_cast<int64_t>(index), "{} uses a later step", layer);
    }
  }
}

}  // namespace

TensorId OpGraph::add(DenseTensor tensor) {
  if (tensor.shape.empty()) tensor.shape = {1};
  tensors.push_back(std::move(tensor));
  return static_cast<TensorId>(tensors.size() - 1);
}

Box OpGraph::footprint(const Op& op, size_t operand) const {
  return tilecast::footprint(op.kernel()->operand(operand), (*this)[op.operand(operand)].shape);
}

Op restricted(const Op& op, const Box& box) {
  Op part{restricted(*op.kernel(), box), op.inputs, op.outputs, op.layer};
  const auto turns = [](const Op& of) -> __int128 { return element_count(of.kernel()->extents); };
  if (const int64_t macs = op.kernel()->macs(); macs > 0) {
    part.macs = static_cast<int64_t>((macs * turns(part) + turns(op) - 1) / turns(op));
  }
  return part;
}

ConstantKey key_of(const Constant& constant, Format format) {
  ConstantKey key = {static_cast<int64_t>(format)};
  append_identity(constant, key);
  return key;
}

int64_t compulsory_bytes(const OpGraph& graph) {
  std::vector<int64_t> bytes(graph.tensors.size());
  int64_t sum = 0;
  const auto is_kept = [](const DenseTensor& tensor) { return tensor.state && tensor.state->outlasts_call; };
  for (const Op& op : graph.ops) {
    if (const DenseTensor& written = graph[op.outputs[0]]; is_kept(written)) {
      sum += element_count(op.kernel()->parallel_extents()) * size_bytes(written.format);
    }
    for (size_t at = 0; at < op.inputs.size(); ++at) {
      const DenseTensor& tensor = graph[op.inputs[at]];
      const Kernel* kernel = op.kernel();
      int64_t& total = bytes[index_of(op.inputs[at])];
      if (kernel == nullptr) {
        if (tensor.chiplet != kHost) total = tensor.bytes();
      } else if ((tensor.constant && kernel->expert_dim(at) == nullptr) || tensor.chiplet == kHost ||
                 (is_kept(tensor) && !kernel->paging)) {
        const bool is_table = kernel->core == Core::Gather && at == 0;
        const int64_t read = is_table ? graph[op.outputs[0]].bytes() : kernel->inputs[at].patch_bytes(kernel->extents);
        total = std::min(total + read, tensor.bytes());
      }
    }
  }
  for (int64_t part : bytes) sum += part;
  return sum;
}

std::string to_text(const OpGraph& graph, const Op& op) {
  std::vector<std::string> names;
  for (size_t index = 0; index < op.operands(); ++index) names.push_back(name_of(graph, op.operand(index)));
  const std::string work =
      std::visit(Overloaded{[&](const Kernel& kernel) { return to_text(kernel, names); },
                            [&](const HostOp& host) {
                              const std::span<const std::string> all = names;
                              return fmt::format("{} = host {} {}", fmt::join(all.subspan(op.inputs.size()), ", "),
                                                 host.op, fmt::join(all.first(op.inputs.size()), ", "));
                            },
                            [&](const Exchange& exchange) {
                              std::string text = exchange.collective.empty() ? "exchange" : exchange.collective;
                              for (size_t at = 0; at < exchange.moves.size(); ++at) {
                                const Exchange::Move& move = exchange.moves[at];
                                text += fmt::format("\n    {}{} = {} of {}{}", names[op.inputs.size() + at],
                                                    shape_text(move.destination), shape_text(move.source.extents),
                                                    names[at], shape_text(move.source.begin));
                              }
                              return text;
                            }},
                 op.work);
  return fmt::format("{}: {}\n", graph.layers[op.layer].name, work);
}

std::string to_text(const OpGraph& graph) {
  std::string text;
  std::vector<bool> is_declared(graph.tensors.size());
  for (const Op& op : graph.ops) {
    for (size_t index = 0; index < op.operands(); ++index) {
      const TensorId id = op.operand(index);
      if (!is_declared[index_of(id)]) text += declaration(graph, id) + "\n";
      is_declared[index_of(id)] = true;
    }
    text += to_text(graph, op);
  }
  return text;
}

void verify(const OpGraph& graph) {
  std::vector<bool> is_written(graph.tensors.size());
  for (const OpGraph::Port& port : graph.inputs) is_written[index_of(port.tensor)] = true;
  for (const Op& op : graph.ops) {
    if (const Kernel* kernel = op.kernel()) verify_kernel(graph, op, *kernel);
    for (TensorId id : op.inputs) {
      ensure(is_written[index_of(id)] || graph[id].constant || graph[id].state || graph[id].bytes() == 0,
             "{} reads tensor {} before it is written", graph.layers[op.layer].name, index_of(id));
    }
    for (TensorId id : op.outputs) is_written[index_of(id)] = true;
  }
  for (const OpGraph::Port& port : graph.outputs) {
    ensure(is_written[index_of(port.tensor)] || graph[port.tensor].bytes() == 0, "nothing writes {}", port.name);
  }
}

}  // namespace tilecast
