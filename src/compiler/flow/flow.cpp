#include "compiler/flow/flow.h"

#include <algorithm>
#include <map>

#include "compiler/flow/image_outputs.h"
#include "compiler/flow/sections.h"
#include "compiler/flow/stages.h"
#include "compiler/flow/tiers.h"
#include "graph/builder.h"
#include "graph/queries.h"

namespace tilecast {
namespace {

using Names = std::vector<std::string>;
using Control = primitive::Control;

// Shorter axes would leave chiplets idle, or give them copies.
constexpr int64_t kLeastSpreadExtent = 64;

// A model's inputs and outputs in DRAM are spread over the chiplets, so that all their memories serve. So is what
// sections hand over, along its last axis, by which sharded products give their results.
constexpr std::string_view kPortPrefix = "port ";
constexpr std::string_view kHandedPrefix = "handed ";

ValueId variable(GraphBuilder& builder, const std::string& name, const TensorType& type) {
  primitive::State state{.name = name, .outlasts_call = false};
  for (int64_t axis = 0; axis < std::ssize(type.shape); ++axis) {
    const bool spreads = name.starts_with(kHandedPrefix) || (name.starts_with(kPortPrefix) && !state.spread_axis);
    if (spreads && type.shape[axis] >= kLeastSpreadExtent) state.spread_axis = axis;
  }
  return builder.state(std::move(state), type);
}

// Cuts one graph at each branch or loop, or else into sections. The nodes between two cuts are a *stretch*.
class Stretches {
 public:
  // Without names, the graph's inputs come from the host.
  Stretches(const Graph& graph, const Names* inputs, std::string prefix, const std::vector<size_t>& sections = {})
      : graph_(graph),
        prefix_(std::move(prefix)),
        takes_from_host_(inputs == nullptr),
        has_sections_(!sections.empty()),
        remade_(has_sections_ ? find_remade(graph) : std::vector<bool>(graph.nodes.size())),
        stretch_(graph.nodes.size()),
        last_read_(graph.nodes.size()) {
    const std::vector<bool> needed = find_needed(graph, results_of(graph));
    size_t stretch = 0;
    for (size_t at = 0; at < graph.nodes.size(); ++at) {
      const auto* control = std::get_if<Control>(&graph.nodes[at].primitive);
      if (needed[at] && control != nullptr &&
          (calls_.empty() || control_of(calls_.size() - 1).bodies != control->bodies)) {
        calls_.push_back(&graph.nodes[at]);
        ++stretch;
      }
      if (stretch < sections.size() && at == sections[stretch]) ++stretch;
      if (!needed[at]) continue;
      stretch_[at] = std::holds_alternative<primitive::Input>(graph.nodes[at].primitive) ? 0 : stretch;
      if (control != nullptr) variables_[static_cast<ValueId>(at)] = result_name(stretch - 1, control->result);
      if (is_any_of<primitive::Update>(graph.nodes[at])) updates_.push_back(static_cast<ValueId>(at));
      if (is_view(graph.nodes[at])) continue;
      for (const ValueId input : graph.nodes[at].inputs) note_read(input, stretch - (control != nullptr ? 1 : 0));
    }
    for (const Graph::Port& port : graph.outputs) note_read(port.value, stretch);
    // Around branches and loops, only the last stretch updates states, so that all the others can read them.
    for (const ValueId update : updates_) {
      if (!has_sections_) note_read(graph[update].inputs[1], stretch_[index_of(update)] = stretch);
    }
    for (size_t at = 0; inputs != nullptr && at < inputs->size(); ++at)
      variables_[graph.inputs[at].value] = (*inputs)[at];
  }

  size_t calls() const { return calls_.size(); }
  const Node& call(size_t number) const { return *calls_[number]; }
  const Control& control_of(size_t number) const { return std::get<Control>(calls_[number]->primitive); }
  std::string result_name(size_t call, size_t result) const { return fmt::format("{}{}.r{}", prefix_, call, result); }

  // The variable that holds a value after this stretch, which is added to `writes` if there is none yet.
  std::string variable_for(ValueId value, std::vector<Graph::Port>& writes) {
    if (const auto known = variables_.find(value); known != variables_.end()) return known->second;
    const std::string name = fmt::format("{}v{}", prefix_, index_of(value));
    if (written_.try_emplace(value, name).second) writes.push_back({name, value});
    return name;
  }

  // The stretch as a graph, which also keeps whatever later stretches read. A write of a value that has no layer counts
  // under `layers`.
  Graph take(size_t stretch, std::vector<Graph::Port> writes, const LayerList& layers, bool gives_to_host) {
    for (size_t at = 0; at < graph_.nodes.size(); ++at) {
      if (stretch_[at] != stretch || last_read_[at] <= stretch || remade_[at]) continue;
      if (!is_any_of<primitive::Literal, primitive::State>(graph_.nodes[at]))
        variable_for(static_cast<ValueId>(at), writes);
    }
    ValueList roots = updates_;
    erase_if(roots, [&](ValueId update) { return stretch_[index_of(update)] != stretch; });
    for (const Graph::Port& port : writes) roots.push_back(port.value);
    GraphBuilder builder(graph_.layer_names);
    // Every section has all the inputs, which so keep their places in the host's memory.
    const bool has_inputs = takes_from_host_ && (stretch == 0 || has_sections_);
    const std::map<ValueId, ValueId> copies = copy(std::move(roots), has_inputs, builder);
    for (const auto& [name, value] : writes) {
      const Node& node = graph_[value];
      builder.set_layers(node.layers.empty() ? layers : node.layers);
      gives_to_host ? builder.output(name, copies.at(value))
                    : builder.update(variable(builder, name, node.type), copies.at(value));
    }
    variables_.merge(written_);
    return builder.finish();
  }

 private:
  // Views, constants and states are made again wherever they are read.
  void note_read(ValueId value, size_t stretch) {
    size_t& last = last_read_[index_of(behind_views(graph_, value))];
    last = std::max(last, stretch);
  }

  // A body gets a copy of a state, but it is the state itself that an update must reach.
  bool is_in_variable(ValueId value) const {
    return variables_.contains(value) && !is_any_of<primitive::State>(graph_[value]);
  }

  std::map<ValueId, ValueId> copy(ValueList pending, bool takes_from_host, GraphBuilder& builder) const {
    std::map<ValueId, ValueId> copies;
    for (size_t at = 0; takes_from_host && at < graph_.inputs.size(); ++at) {
      copies[graph_.inputs[at].value] = builder.input(graph_.inputs[at].name, graph_[graph_.inputs[at].value].type);
    }
    while (!pending.empty()) {
      const ValueId value = pending.back();
      pending.pop_back();
      if (!copies.try_emplace(value).second || is_in_variable(value)) continue;
      pending.insert(pending.end(), graph_[value].inputs.begin(), graph_[value].inputs.end());
    }
    for (auto& [value, copy] : copies) {
      Node node = graph_[value];
      if (is_in_variable(value)) {
        copy = variable(builder, variables_.at(value), node.type);
      } else if (!std::holds_alternative<primitive::Input>(node.primitive)) {
        for (ValueId& input : node.inputs) input = copies.at(input);
        builder.set_layers(node.layers);
        copy = builder.add(node.primitive, node.inputs, node.type);
      }
    }
    return copies;
  }

  const Graph& graph_;
  std::string prefix_;
  bool takes_from_host_;
  bool has_sections_;
  std::vector<bool> remade_;
  std::vector<size_t> stretch_;
  std::vector<size_t> last_read_;
  std::vector<const Node*> calls_;
  ValueList updates_;
  std::map<ValueId, std::string> variables_;  // those that exist before the current stretch
  std::map<ValueId, std::string> written_;    // those that it adds
};

// Whether a graph only gives a branch's results, which the branch can then write in its place.
bool ends_in_branch(const Graph& graph, const Control& control) {
  size_t result = 0;
  const auto is_next_result = [&](ValueId value) {
    const auto* own = as<Control>(graph[value]);
    return own != nullptr && own->bodies == control.bodies && own->result == result++;
  };
  const ValueList results = results_of(graph);
  return !control.is_loop() && results.size() == control.bodies[0]->outputs.size() &&
         std::ranges::all_of(results, is_next_result);
}

class FlowWriter {
 public:
  explicit FlowWriter(std::string prefix) : prefix_(std::move(prefix)) {}

  Flow write(const Graph& model) {
    add_graph(model, nullptr, nullptr, 0);
    return std::move(flow_);
  }

  Flow write_in_sections(const Graph& model, const Cuts& cuts) {
    add_sections(model, cuts, nullptr, nullptr);
    return std::move(flow_);
  }

  // The model works from variables to variables. Steps before and after it, which are not timed, reach the host.
  Flow write_between_variables(const Graph& given, const Cuts& cuts) {
    const auto [model, orders] = leave_channels_last(given);
    GraphBuilder before;
    GraphBuilder after;
    Names inputs;
    Names outputs;
    for (const auto& [name, value] : model.inputs) {
      inputs.push_back(fmt::format("{}{}.in{}", kPortPrefix, prefix_, inputs.size()));
      before.set_layer(name);
      before.update(variable(before, inputs.back(), model[value].type), before.input(name, model[value].type));
    }
    for (const auto& [name, value] : model.outputs) {
      const std::optional<Shape>& order = orders[outputs.size()];
      outputs.push_back(fmt::format("{}{}.out{}", kPortPrefix, prefix_, outputs.size()));
      const ValueId held = variable(after, outputs.back(), model[value].type);
      after.output(name, order ? after.transpose(held, *order) : held);
    }
    add_step(before.finish(), 0);
    cuts.nodes.empty() ? add_graph(model, &inputs, &outputs, 0) : add_sections(model, cuts, &inputs, &outputs);
    add_step(after.finish(), 0);
    flow_.steps.front().is_timed = flow_.steps.back().is_timed = false;
    return std::move(flow_);
  }

 private:
  using Kind = Flow::Decision::Kind;

  size_t add_step(Flow::Step::Work work, int64_t depth) {
    flow_.steps.push_back({std::move(work), flow_.steps.size() + 1, depth == 0, true, stage_});
    return flow_.steps.size() - 1;
  }
  size_t add_step(Graph graph, int64_t depth) {
    return add_step(std::make_shared<const Graph>(std::move(graph)), depth);
  }
  void jump_here(size_t decision) { std::get<Flow::Decision>(flow_.steps[decision].work).jump = flow_.steps.size(); }

  void add_sections(const Graph& model, const Cuts& cuts, const Names* inputs, const Names* outputs) {
    Stretches sections(model, inputs, fmt::format("{}{}.", kHandedPrefix, prefix_), cuts.nodes);
    for (size_t at = 0; at < cuts.nodes.size(); ++at) {
      add_step(sections.take(at, {}, {}, false), 0);
      if (!std::ranges::binary_search(cuts.stage_starts, cuts.nodes[at])) continue;
      ++stage_;
      add_step(Flow::HandOver{}, 0);
    }
    std::vector<Graph::Port> writes = model.outputs;
    for (size_t at = 0; outputs != nullptr && at < writes.size(); ++at) writes[at].name = (*outputs)[at];
    add_step(sections.take(cuts.nodes.size(), std::move(writes), {}, outputs == nullptr), 0);
  }

  // The names are of variables. Without them, the graph's ports are on the host.
  void add_graph(const Graph& graph, const Names* inputs, const Names* outputs, int64_t depth) {
    Stretches stretches(graph, inputs, fmt::format("{}.{}.", prefix_, graphs_++));
    for (size_t number = 0; number < stretches.calls(); ++number) {
      const Node& call = stretches.call(number);
      const Control& control = stretches.control_of(number);
      Names results;
      for (size_t at = 0; at < control.bodies[0]->outputs.size(); ++at)
        results.push_back(stretches.result_name(number, at));
      const bool hands_on = outputs != nullptr && number + 1 == stretches.calls() && ends_in_branch(graph, control);
      if (hands_on) results = *outputs;
      // A carried value starts in the variable in which it ends.
      std::vector<Graph::Port> writes;
      Names operands(call.inputs.size());
      for (size_t at = 0; at < control.carried.size(); ++at) {
        operands[control.carried[at]] = results[at];
        writes.push_back({results[at], call.inputs[control.carried[at]]});
      }
      for (size_t at = 0; at < operands.size(); ++at) {
        if (operands[at].empty()) operands[at] = stretches.variable_for(call.inputs[at], writes);
      }
      Graph before = stretches.take(number, std::move(writes), call.layers, false);
      if (!results_of(before).empty() || flow_.steps.empty()) add_step(std::move(before), depth);
      const std::string layer = call.layers.empty() ? "control" : graph.layer_names[call.layers.front()];
      (this->*(control.is_loop() ? &FlowWriter::add_loop : &FlowWriter::add_branch))(control, layer, operands, results,
                                                                                     depth);
      if (!hands_on) continue;
      add_step(Graph{}, depth);  // where the branches meet
      return;
    }
    std::vector<Graph::Port> writes = graph.outputs;
    for (size_t at = 0; outputs != nullptr && at < writes.size(); ++at) writes[at].name = (*outputs)[at];
    // A body's first layer is its branch's or its loop's.
    const LayerList first_layer(graph.layer_names.empty() ? 0 : 1, 0);
    add_step(stretches.take(stretches.calls(), std::move(writes), first_layer, outputs == nullptr), depth);
  }

  void add_branch(const Control& control, const std::string& layer, const Names& operands, const Names& results,
                  int64_t depth) {
    const auto others = operands.begin() + 1 + std::ssize(control.bodies[0]->inputs);
    const Names then_inputs(operands.begin() + 1, others);
    const Names other_inputs(others, operands.end());
    const size_t decision = add_step(Flow::Decision{Kind::If, layer, operands[0]}, depth);
    add_graph(*control.bodies[1], &other_inputs, &results, depth + 1);
    const size_t end_of_other = flow_.steps.size() - 1;
    jump_here(decision);
    add_graph(*control.bodies[0], &then_inputs, &results, depth + 1);
    flow_.steps[end_of_other].next = flow_.steps.size();
  }

  void add_loop(const Control& control, const std::string& layer, const Names& operands, const Names& results,
                int64_t depth) {
    add_step(Flow::Decision{Kind::StartLoop, layer, "", depth}, depth);
    const size_t head = add_step(
        Flow::Decision{Kind::NextTrip, layer, control.may_stop ? results.back() : "", depth, control.max_trips}, depth);
    jump_here(head);
    add_graph(*control.bodies[0], &operands, &results, depth + 1);
    flow_.steps.back().next = head;
    flow_.steps[head].next = flow_.steps.size();
  }

  std::string prefix_;
  int64_t graphs_ = 0;
  int32_t stage_ = 0;
  Flow flow_;
};

void add_sizes(const Graph& graph, std::vector<Graph::Size>& sizes) {
  sizes.insert(sizes.end(), graph.sizes.begin(), graph.sizes.end());
  for (const Node& node : graph.nodes) {
    const auto* control = as<Control>(node);
    if (control == nullptr || control->result > 0) continue;
    for (const auto& body : control->bodies) add_sizes(*body, sizes);
  }
}

// `cuts` are those of a pipeline, if any.
Flow flow_of(const Module::Entry& entry, Cuts cuts, const Target& target, const CompileOptions& options) {
  FlowWriter writer(entry.name);
  // Calibration runs a graph from its inputs, so it needs it whole.
  const bool may_cut = cuts.nodes.empty() && !options.calibration;
  // A narrow precision that is only timed gets the commands that it would have with calibration.
  const bool is_narrow = options.precision && size_bytes(*options.precision) == 1;
  std::optional<Graph> in_tiers = may_cut && !is_narrow ? split_into_tiers(entry.graph, target) : std::nullopt;
  const Graph& graph = in_tiers ? *in_tiers : entry.graph;
  if (options.io == Io::Device || !target.has_host) return writer.write_between_variables(graph, cuts);
  if (std::ranges::any_of(graph.nodes, is_any_of<Control>)) return writer.write(graph);
  if (may_cut) cuts.nodes = find_cuts(graph, target, options.mesh().tensor);
  if (!cuts.nodes.empty()) return writer.write_in_sections(graph, cuts);
  if (in_tiers) return {{{std::make_shared<const Graph>(std::move(*in_tiers)), 1}}};
  return {{{std::shared_ptr<const Graph>(std::shared_ptr<void>(), &entry.graph), 1}}};
}

}  // namespace

std::vector<Flow> lay_out_flows(const Module& module, const Target& target, const CompileOptions& options) {
  const std::vector<Cuts> stages = cut_into_stages(module, target, options.mesh());
  std::vector<Flow> flows;
  for (const Module::Entry& entry : module.entries) {
    Flow& flow = flows.emplace_back(flow_of(entry, stages[flows.size()], target, options));
    flow.name = entry.name;
    flow.counts = entry.graph.counts;
    add_sizes(entry.graph, flow.sizes);
  }
  return flows;
}

}  // namespace tilecast
