#include "compiler/repeats.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace tilecast {
namespace {

// Each try costs little, but there may be thousands of graphs.
constexpr size_t kMostTries = 64;
// A second copy of these does not matter.
constexpr int64_t kSmallWeightsBytes = 1 << 16;

bool is_same(const HostOp& a, const HostOp& b) {
  const auto fields = [](const HostTensor& tensor) { return std::tie(tensor.address, tensor.format, tensor.view); };
  return a.op == b.op && a.attributes == b.attributes && a.operations == b.operations &&
         std::ranges::equal(a.inputs, b.inputs, {}, fields, fields) &&
         std::ranges::equal(a.outputs, b.outputs, {}, fields, fields);
}

bool is_same_op(const Op& a, const Op& b) {
  if (a.work.index() != b.work.index() || a.layer != b.layer || a.macs != b.macs) return false;
  if (a.inputs != b.inputs || a.outputs != b.outputs) return false;
  return a.kernel() != nullptr ? *a.kernel() == *b.kernel()
                               : is_same(std::get<HostOp>(a.work), std::get<HostOp>(b.work));
}

// What a graph has in the places of another's weights and states.
class Substitution {
 public:
  // False unless nothing else differs but names.
  bool learn(const OpGraph& from, const OpGraph& to) {
    const auto port = [](const OpGraph::Port& each) { return std::tie(each.name, each.shape, each.tensor); };
    return std::ranges::equal(from.ops, to.ops, is_same_op) &&
           std::ranges::equal(from.layers, to.layers, {}, &Layer::kind, &Layer::kind) &&
           std::ranges::equal(from.inputs, to.inputs, {}, port, port) &&
           std::ranges::equal(from.outputs, to.outputs, {}, port, port) &&
           std::ranges::equal(from.tensors, to.tensors, [&](const auto& a, const auto& b) { return learn(a, b); });
  }

  Constant operator()(Constant constant) const {
    // Those that planning itself made serve every section.
    if (sources_.contains(constant.source.get())) constant.source = sources_.at(constant.source.get());
    if (constant.scale) constant.scale = std::make_shared<const Constant>((*this)(*constant.scale));
    return constant;
  }

  std::shared_ptr<const primitive::State> operator()(primitive::State state) const {
    state.name = names_.at(state.name);
    if (state.initial) state.initial = (*this)(*state.initial);
    return std::make_shared<const primitive::State>(std::move(state));
  }

 private:
  template <typename Pointer>
  bool learn_if_any(const Pointer& from, const Pointer& to) {
    return from && to ? learn(*from, *to) : !from && !to;
  }

  bool learn(const DenseTensor& from, const DenseTensor& to) {
    return from.format == to.format && from.shape == to.shape && from.chiplet == to.chiplet &&
           learn_if_any(from.constant, to.constant) && learn_if_any(from.state, to.state);
  }

  bool learn(const Constant& from, const Constant& to) {
    return from.view == to.view && from.source->format == to.source->format &&
           sources_.try_emplace(from.source.get(), to.source).first->second == to.source &&
           learn_if_any(from.scale, to.scale);
  }

  bool learn(const primitive::State& from, const primitive::State& to) {
    return from.spread_axis == to.spread_axis && from.outlasts_call == to.outlasts_call &&
           from.name.empty() == to.name.empty() && names_.try_emplace(from.name, to.name).first->second == to.name &&
           learn_if_any(from.initial, to.initial);
  }

  std::map<const Constant::Source*, std::shared_ptr<const Constant::Source>> sources_;
  std::map<std::string, std::string> names_;
};

// Fails where an earlier entry has spread the graph's weights otherwise, since they would then be stored twice.
bool spread_alike(const OpGraph& from, const OpGraph& to, ShardingContext& context) {
  decltype(context.weights) added;
  for (size_t at = 0; at < from.tensors.size(); ++at) {
    const DenseTensor& tensor = from.tensors[at];
    const auto spread =
        tensor.constant ? context.weights.find(key_of(*tensor.constant, tensor.format)) : context.weights.end();
    if (spread == context.weights.end()) continue;
    ConstantKey key = key_of(to.tensors[at].constant.value(), tensor.format);
    const auto known = context.weights.find(key);
    const bool is_large = tensor.bytes() > kSmallWeightsBytes;
    if (is_large && known != context.weights.end() && known->second != spread->second) return false;
    added.emplace(std::move(key), spread->second);
  }
  context.weights.merge(added);
  return true;
}

MemoryPlan substituted(const MemoryPlan& from, const Substitution& substitute, const OpGraph& to) {
  const CommandList& list = from.list;
  MemoryPlan plan{.list = {.buffers = list.buffers,
                           .programs = list.programs,
                           .program_buffers = list.program_buffers,
                           .workspace_bytes = list.workspace_bytes,
                           .layers = to.layers,
                           .collectives = list.collectives,
                           .inputs = list.inputs,
                           .outputs = list.outputs,
                           .joined_work = list.joined_work,
                           .homes = list.homes},
                  .allocation = from.allocation};
  for (const std::vector<int32_t>& parts : list.joined_layers) add_joined_layer(plan.list, parts);
  for (const auto& [buffer, format, constant] : list.weights)
    plan.list.weights.push_back({buffer, format, substitute(constant)});
  for (const auto& [buffer, format, state] : list.states)
    plan.list.states.push_back({buffer, format, substitute(*state)});
  std::vector<bool> is_renamed(list.collectives.size());
  for (const Task& task : list.tasks) {
    const int32_t collective = task.command.collective;
    if (collective < 0 || is_renamed[collective]) continue;
    is_renamed[collective] = true;
    std::string& name = plan.list.collectives[collective];
    name = fmt::format("{}({})", name.substr(0, name.find('(')), to.layers[task.command.layer].name);
  }
  return plan;
}

}  // namespace

std::optional<MemoryPlan> repeat_plan(std::span<const OpGraph* const> graphs, std::span<const MemoryPlan> plans,
                                      ShardingContext& context) {
  const OpGraph& graph = *graphs[plans.size()];
  for (size_t at = plans.size() - std::min(plans.size(), kMostTries); at < plans.size(); ++at) {
    const size_t original = plans[at].repeats.value_or(at);
    Substitution substitute;
    if (!substitute.learn(*graphs[original], graph) || !spread_alike(*graphs[original], graph, context)) continue;
    MemoryPlan plan = substituted(plans[original], substitute, graph);
    plan.repeats = original;
    return plan;
  }
  return std::nullopt;
}

}  // namespace tilecast
