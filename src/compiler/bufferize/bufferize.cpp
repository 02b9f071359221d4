#include "compiler/bufferize/bufferize.h"

#include "compiler/bufferize/engine_commands.h"
#include "compiler/bufferize/exchange_commands.h"
#include "compiler/bufferize/join_commands.h"
#include "compiler/bufferize/prefetch.h"
#include "compiler/bufferize/reuse_fetches.h"
#include "support/overloaded.h"

namespace tilecast {
namespace {

void add_host_command(ListBuilder& builder, const Op& op, const HostOp& host) {
  const OpGraph& graph = builder.graph();
  // The next call's inputs need not queue behind this call's outputs.
  const bool is_input = graph.layers[op.layer].kind == "input";
  Task task = builder.new_task(CommandKind::Host, 0, host, is_input ? 0 : 1);
  for (size_t at = 0; at < op.operands(); ++at) {
    const bool writes = at >= op.inputs.size();
    const BufferId buffer = builder.home(op.operand(at));
    task.relocations.push_back({Relocation::Field::HostTensor, at, buffer});
    task.uses.push_back({buffer, writes});
  }
  builder.emit(std::move(task));
}

std::vector<CommandList::BoundPort> bind(ListBuilder& builder, const std::vector<OpGraph::Port>& ports) {
  std::vector<CommandList::BoundPort> bound;
  bound.reserve(ports.size());
  for (const OpGraph::Port& port : ports) {
    bound.push_back({{port.name, builder.graph()[port.tensor].format, port.shape}, builder.home(port.tensor)});
  }
  return bound;
}

}  // namespace

CommandList bufferize(const PieceGraph& pieces, const Target& target, int32_t devices, const BufferingLimits& limits) {
  ListBuilder builder(pieces, target, devices);
  std::vector<EngineCommands> chiplets;
  for (int32_t chiplet = 0; chiplet < devices * target.chiplets; ++chiplet)
    chiplets.emplace_back(builder, chiplet, limits);

  for (size_t index = 0; index < pieces.pieces.size(); ++index) {
    const Op& op = pieces.graph.ops[index];
    if (op.kernel() != nullptr) chiplets[pieces.graph[op.outputs[0]].chiplet].expect(op, pieces.pieces[index]);
  }

  CommandJoiner joiner;
  builder.list().inputs = bind(builder, pieces.graph.inputs);
  for (size_t index = 0; index < pieces.pieces.size(); ++index) {
    const Op& op = pieces.graph.ops[index];
    builder.begin(index);
    const size_t first_task = builder.list().tasks.size();
    std::visit(
        Overloaded{[&](const Kernel&) { chiplets[pieces.graph[op.outputs[0]].chiplet].add(op, pieces.pieces[index]); },
                   [&](const HostOp& host) { add_host_command(builder, op, host); },
                   [&](const Exchange&) { add_exchange_commands(builder, op); }},
        op.work);
    if (op.kernel() != nullptr)
      joiner.note(pieces.pieces[index], pieces.graph[op.outputs[0]].chiplet, builder.list(), first_task);
  }
  builder.list().outputs = bind(builder, pieces.graph.outputs);
  joiner.join(builder.list(), target);
  reuse_fetches(builder.list(), target, limits.eagerness);
  if (limits.prefetch) prefetch(builder.list(), target, limits.eagerness);
  return std::move(builder.list());
}

}  // namespace tilecast
