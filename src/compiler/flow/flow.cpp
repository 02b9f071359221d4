#include "compiler/flow/flow.h"

#include <algorithm>
#include <map>

#include "graph/builder.h"
#include "graph/queries.h"

namespace tilecast {
namespace {

using Names = std::vector<std::string>;
using Control = primitive::Control;

// Cuts one graph at each branch or loop. The nodes between two cuts are a *stretch*.
class Stretches {
 public:
  // Without names, the graph's inputs come from the host.
  Stretches(const Graph& graph, const Names* inputs, std::string prefix)
      : graph_(graph), prefix_(std::move(prefix)), stretch_(graph.nodes.size()), last_read_(graph.nodes.size()) {
    std::vector<ValueId> roots;
    for (const Graph::Port& port : graph.outputs) roots.push_back(port.value);
    const std::vector<bool> needed = find_needed(graph, roots);
    for (size_t at = 0; at < graph.nodes.size(); ++at) {
      const auto* control = std::get_if<Control>(&graph.nodes[at].primitive);
      if (needed[at] && control != nullptr &&
          (calls_.empty() || control_of(calls_.size() - 1).bodies != control->bodies)) {
        calls_.push_back(&graph.nodes[at]);
      }
      if (!needed[at]) continue;
      stretch_[at] = std::holds_alternative<primitive::Input>(graph.nodes[at].primitive) ? 0 : calls_.size();
      if (control != nullptr) variables_[static_cast<ValueId>(at)] = result_name(calls_.size() - 1, control->result);
      if (is_view(graph.nodes[at])) continue;
      for (const ValueId input : graph.nodes[at].inputs) note_read(input, calls_.size() - (control != nullptr ? 1 : 0));
    }
    for (const ValueId root : roots) note_read(root, calls_.size());
    for (size_t at = 0; inputs != nullptr && at < inputs->size(); ++at)
      variables_[graph.inputs[at].value] = (*inputs)[at];
    takes_from_host_ = inputs == nullptr;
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

  // The stretch as a graph, which also keeps whatever later stretches read.
  Graph take(size_t stretch, std::vector<Graph::Port> writes, const std::vector<int32_t>& layers) {
    for (size_t at = 0; at < graph_.nodes.size(); ++at) {
      if (stretch_[at] != stretch || last_read_[at] <= stretch || constant_of(graph_.nodes[at]) != nullptr) continue;
      variable_for(static_cast<ValueId>(at), writes);
    }
    Graph result = copy(writes, takes_from_host_ && stretch == 0);
    result.variable_layers = layers;
    variables_.merge(written_);
    return result;
  }

 private:
  // Views and constants are made again wherever they are read.
  void note_read(ValueId value, size_t stretch) {
    size_t& last = last_read_[index_of(behind_views(graph_, value))];
    last = std::max(last, stretch);
  }

  Graph copy(const std::vector<Graph::Port>& writes, bool takes_from_host) const {
    GraphBuilder builder(graph_.layer_names);
    std::map<ValueId, ValueId> copies;
    for (size_t at = 0; takes_from_host && at < graph_.inputs.size(); ++at) {
      copies[graph_.inputs[at].value] = builder.input(graph_.inputs[at].name, graph_[graph_.inputs[at].value].type);
    }
    std::vector<ValueId> pending;
    for (const Graph::Port& port : writes) pending.push_back(port.value);
    while (!pending.empty()) {
      const ValueId value = pending.back();
      pending.pop_back();
      if (!copies.try_emplace(value).second || variables_.contains(value)) continue;
      pending.insert(pending.end(), graph_[value].inputs.begin(), graph_[value].inputs.end());
    }
    std::map<std::string, ValueId> read;
    for (auto& [value, copy] : copies) {
      Node node = graph_[value];
      if (const auto variable = variables_.find(value); variable != variables_.end()) {
        if (!read.contains(variable->second)) read[variable->second] = builder.input(variable->second, node.type);
        copy = read[variable->second];
      } else if (!std::holds_alternative<primitive::Input>(node.primitive)) {
        for (ValueId& input : node.inputs) input = copies.at(input);
        builder.set_layers(node.layers);
        copy = builder.add(node.primitive, node.inputs, node.type);
      }
    }
    for (const Graph::Port& port : writes) builder.output(port.name, copies.at(port.value));
    Graph result = builder.finish();
    result.reads_variables = !takes_from_host;
    result.writes_variables = true;
    return result;
  }

  const Graph& graph_;
  std::string prefix_;
  bool takes_from_host_ = false;
  std::vector<size_t> stretch_;
  std::vector<size_t> last_read_;
  std::vector<const Node*> calls_;
  std::map<ValueId, std::string> variables_;  // those that exist before the current stretch
  std::map<ValueId, std::string> written_;    // those that it adds
};

class FlowWriter {
 public:
  explicit FlowWriter(std::string prefix) : prefix_(std::move(prefix)) {}

  Flow write(const Graph& model) {
    Names outputs;
    for (const Graph::Port& port : model.outputs) outputs.push_back(port.name);
    add_graph(model, nullptr, outputs, 0);
    std::get<Graph>(flow_.steps.back().work).writes_variables = false;
    return std::move(flow_);
  }

 private:
  using Kind = Flow::Decision::Kind;

  size_t add_step(std::variant<Graph, Flow::Decision> work, int64_t depth) {
    flow_.steps.push_back({std::move(work), flow_.steps.size() + 1, depth == 0});
    return flow_.steps.size() - 1;
  }
  void jump_here(size_t decision) { std::get<Flow::Decision>(flow_.steps[decision].work).jump = flow_.steps.size(); }

  void add_graph(const Graph& graph, const Names* inputs, const Names& outputs, int64_t depth) {
    Stretches stretches(graph, inputs, fmt::format("{}.{}.", prefix_, graphs_++));
    for (size_t number = 0; number < stretches.calls(); ++number) {
      const Node& call = stretches.call(number);
      const Control& control = stretches.control_of(number);
      Names results;
      for (size_t at = 0; at < control.bodies[0]->outputs.size(); ++at)
        results.push_back(stretches.result_name(number, at));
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
      Graph before = stretches.take(number, std::move(writes), call.layers);
      if (!before.outputs.empty() || flow_.steps.empty()) add_step(std::move(before), depth);
      const std::string layer = call.layers.empty() ? "control" : graph.layer_names[call.layers.front()];
      (this->*(control.is_loop() ? &FlowWriter::add_loop : &FlowWriter::add_branch))(control, layer, operands, results,
                                                                                     depth);
    }
    std::vector<Graph::Port> writes = graph.outputs;
    for (size_t at = 0; at < writes.size(); ++at) writes[at].name = outputs[at];
    // A body's first layer is its branch's or its loop's.
    add_step(stretches.take(stretches.calls(), std::move(writes), {0}), depth);
  }

  void add_branch(const Control& control, const std::string& layer, const Names& operands, const Names& results,
                  int64_t depth) {
    const auto others = operands.begin() + 1 + std::ssize(control.bodies[0]->inputs);
    const Names then_inputs(operands.begin() + 1, others);
    const Names other_inputs(others, operands.end());
    const size_t decision = add_step(Flow::Decision{Kind::If, layer, operands[0]}, depth);
    add_graph(*control.bodies[1], &other_inputs, results, depth + 1);
    const size_t end_of_other = flow_.steps.size() - 1;
    jump_here(decision);
    add_graph(*control.bodies[0], &then_inputs, results, depth + 1);
    flow_.steps[end_of_other].next = flow_.steps.size();
  }

  // The body writes variables of its own, since it may still be reading the old values. A last step copies them.
  void add_loop(const Control& control, const std::string& layer, const Names& operands, const Names& results,
                int64_t depth) {
    const Graph& body = *control.bodies[0];
    if (control.max_trips) add_step(Flow::Decision{Kind::StartLoop, layer, "", depth}, depth);
    const size_t head = add_step(
        Flow::Decision{Kind::NextTrip, layer, control.may_stop ? results.back() : "", depth, control.max_trips}, depth);
    jump_here(head);
    Names next;
    GraphBuilder copier({layer});
    for (size_t at = 0; at < results.size(); ++at) {
      next.push_back(results[at] + ".next");
      copier.output(results[at], copier.input(next.back(), body[body.outputs[at].value].type));
    }
    add_graph(body, &operands, next, depth + 1);
    Graph copy = copier.finish();
    copy.reads_variables = copy.writes_variables = true;
    copy.variable_layers = {0};
    flow_.steps[add_step(std::move(copy), depth + 1)].next = head;
    flow_.steps[head].next = flow_.steps.size();
  }

  std::string prefix_;
  int64_t graphs_ = 0;
  Flow flow_;
};

}  // namespace

std::vector<Flow> lay_out_flows(const Module& module) {
  std::vector<Flow> flows;
  for (const auto& [name, graph] : module.entries) {
    const bool is_straight = std::ranges::none_of(graph.nodes, is_any_of<Control>);
    Flow& flow = flows.emplace_back(is_straight ? Flow{{{graph, 1}}} : FlowWriter(name).write(graph));
    flow.name = name;
    flow.counts = graph.counts;
  }
  return flows;
}

}  // namespace tilecast
