#include "compiler/draw_diagrams.h"

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace tilecast {
namespace {

using Place = Diagram::Place;
using Role = Diagram::Role;

constexpr int32_t kNone = -1;

Place place_of(Space space) {
  if (space == Space::Host) return Place::Host;
  return space == Space::Shared ? Place::Shared : Place::Dram;
}

// One for each of the graph's tensors.
std::vector<Diagram::Tensor> describe_tensors(const OpGraph& graph, const CommandList& list) {
  std::vector<Diagram::Tensor> tensors;
  for (const DenseTensor& dense : graph.tensors) {
    Diagram::Tensor& tensor = tensors.emplace_back(Diagram::Tensor{.format = dense.format, .shape = dense.shape});
    if (dense.constant) tensor.role = Role::Weights;
    if (dense.state) tensor.name = dense.state->name;
    if (dense.state && dense.state->outlasts_call && !tensor.name.empty()) tensor.role = Role::State;
  }
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const OpGraph::Port& port : *ports) tensors[index_of(port.tensor)].name = port.name;
  }
  for (const auto& [origin, buffer] : list.homes) tensors[origin].add(place_of(list[buffer].space));
  for (const Op& op : graph.ops) {
    for (size_t at = 0; op.kernel() != nullptr && at < op.inputs.size(); ++at) {
      if (op.kernel()->inputs[at].preloaded) tensors[index_of(op.inputs[at])].add(Place::Scratchpad);
    }
    Diagram::Tensor* result = op.kernel() == nullptr ? nullptr : &tensors[index_of(op.outputs[0])];
    if (result != nullptr && result->places == 0) result->add(Place::Bands);
  }
  return tensors;
}

// Whether more than one layer touches each tensor.
std::vector<bool> find_shared(const OpGraph& graph) {
  std::vector<bool> is_shared(graph.tensors.size());
  std::vector<int32_t> layers(graph.tensors.size(), kNone);
  for (const Op& op : graph.ops) {
    for (size_t at = 0; at < op.operands(); ++at) {
      const size_t tensor = index_of(op.operand(at));
      const int32_t earlier = std::exchange(layers[tensor], op.layer);
      if (earlier != kNone && earlier != op.layer) is_shared[tensor] = true;
    }
  }
  return is_shared;
}

// Nodes, joins and states of one name are one, as layers are.
class Drawing {
 public:
  void add(const OpGraph& graph, const CommandList& list) {
    std::vector<Diagram::Tensor> tensors = describe_tensors(graph, list);
    const std::vector<bool> is_shared = find_shared(graph);
    std::vector<int32_t> numbers(tensors.size(), kNone);
    for (const Op& op : graph.ops) {
      Diagram::Node& node = diagram_.nodes[node_of(graph, op.layer)];
      for (size_t at = 0; at < op.operands(); ++at) {
        const size_t index = index_of(op.operand(at));
        if (numbers[index] == kNone) {
          if (!is_shared[index] && tensors[index].role == Role::Activation && tensors[index].name.empty()) continue;
          numbers[index] = add_tensor(std::move(tensors[index]), graph.tensors[index].state != nullptr);
        }
        (at < op.inputs.size() ? node.inputs : node.outputs).push_back(numbers[index]);
      }
    }
    add_joins(graph, list);
  }

  Diagram finish() && {
    for (Diagram::Node& node : diagram_.nodes) {
      for (std::vector<int32_t>* tensors : {&node.inputs, &node.outputs}) {
        std::set<int32_t> seen;
        std::erase_if(*tensors, [&](int32_t tensor) { return !seen.insert(tensor).second; });
      }
    }
    return std::move(diagram_);
  }

 private:
  int32_t node_of(const OpGraph& graph, int32_t number) {
    const Layer& layer = graph.layers[number];
    const auto [known, is_new] = nodes_.try_emplace(layer.name, static_cast<int32_t>(diagram_.nodes.size()));
    if (is_new) {
      const bool has_sources = number < std::ssize(graph.sources);
      diagram_.nodes.push_back({layer.name, layer.kind, has_sources ? graph.sources[number] : std::vector{layer.name}});
    }
    return known->second;
  }

  int32_t add_tensor(Diagram::Tensor tensor, bool is_state) {
    const auto number = static_cast<int32_t>(diagram_.tensors.size());
    if (is_state && !tensor.name.empty()) {
      const auto [known, is_new] = states_.try_emplace(tensor.name, number);
      if (!is_new) return known->second;
    }
    diagram_.tensors.push_back(std::move(tensor));
    return number;
  }

  void add_joins(const OpGraph& graph, const CommandList& list) {
    const size_t first = list.layers.size() - list.joined_layers.size();
    for (const CommandList::JoinedWork& work : list.joined_work) {
      const std::string& name = list.layers[first + work.join].name;
      const auto [known, is_new] = joins_.try_emplace(name, diagram_.joins.size());
      if (is_new) diagram_.joins.push_back({name});
      std::vector<Diagram::Join::Part>& parts = diagram_.joins[known->second].parts;
      const int32_t node = node_of(graph, work.layer);
      auto part = std::ranges::find(parts, node, &Diagram::Join::Part::node);
      if (part == parts.end()) part = parts.insert(part, {node});
      part->engine_ns += std::max(work.engine_ns, 0.0);
      part->macs += work.macs;
    }
  }

  Diagram diagram_;
  std::unordered_map<std::string, int32_t> nodes_;
  std::unordered_map<std::string, int32_t> states_;
  std::unordered_map<std::string, size_t> joins_;
};

}  // namespace

void draw_diagrams(std::span<const PlannedGraph> graphs) {
  for (size_t at = 0; at < graphs.size();) {
    Entry* entry = graphs[at].entry;
    Drawing drawing;
    for (; at < graphs.size() && graphs[at].entry == entry; ++at) drawing.add(*graphs[at].fused, *graphs[at].list);
    entry->diagram = std::move(drawing).finish();
  }
}

}  // namespace tilecast
