#include "compiler/host/place_on_host.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>

#include "compute_library/programs.h"
#include "graph/host_ops.h"
#include "graph/queries.h"
#include "isa/cost.h"
#include "support/overloaded.h"
#include "support/text.h"

namespace tilecast {
namespace {

void refuse_host_ops(const Graph& graph, const Target& target) {
  std::set<std::string> lines;
  for (const Node& node : graph.nodes) {
    const auto* call = std::get_if<primitive::HostOp>(&node.primitive);
    if (call == nullptr) continue;
    lines.insert(fmt::format("  {}, in layer '{}': {}\n", call->name,
                             node.layers.empty() ? "" : graph.layer_names[node.layers.front()],
                             host::find_op(call->name)->reason));
  }
  if (lines.empty()) return;
  if (!target.has_host) {
    fail(ErrorKind::Unsupported,
         "{} has no host (has_host is false), but these ops run only on one:\n{}Take them out of the model, or choose "
         "another target.",
         printable(target.name), std::accumulate(lines.begin(), lines.end(), std::string()));
  }
  fail(ErrorKind::Unsupported,
       "host is \"never\", but these ops run only on the host:\n{}Compile with host=\"needed\" (--host needed).",
       std::accumulate(lines.begin(), lines.end(), std::string()));
}

std::optional<primitive::HostOp> as_host_call(const Node& node) {
  using Call = std::optional<primitive::HostOp>;
  const auto call = [](const char* name, const Shape& attributes) -> Call {
    return primitive::HostOp{name, {attributes.begin(), attributes.end()}};
  };
  return std::visit(
      Overloaded{[&](const primitive::Elementwise& p) {
                   return call("elementwise", {static_cast<int64_t>(p.op), static_cast<int64_t>(node.type.format)});
                 },
                 [&](const primitive::Gather& p) { return call("gather", {p.axis}); },
                 [&](const primitive::Concat& p) { return call("concat", {p.axis}); },
                 [&](const primitive::Reduce& p) {
                   Shape attributes = p.axes;
                   attributes.insert(attributes.begin(), static_cast<int64_t>(p.op));
                   return call("reduce", attributes);
                 },
                 [](const auto& /*other*/) { return Call(); }},
      node.primitive);
}

// A *tail* is a connected set of small nodes whose results only the host reads. It moves whole or not at all.
class Tails {
 public:
  Tails(const Graph& graph, const Target& target)
      : graph_(graph), target_(target), is_member_(graph.nodes.size()), root_(graph.nodes.size()) {
    std::iota(root_.begin(), root_.end(), 0);
    std::vector<bool> device_reads(graph.nodes.size());
    for (size_t at = graph.nodes.size(); at-- > 0;) {
      const Node& node = graph.nodes[at];
      is_member_[at] = !device_reads[at] && (is_view(node) || is_small(node));
      if (is_member_[at] || is_call(node)) continue;
      for (const ValueId input : node.inputs) device_reads[index_of(input)] = true;
    }
    for (size_t at = 0; at < graph.nodes.size(); ++at) {
      for (const ValueId input : graph.nodes[at].inputs) {
        if (is_member_[at] && is_member_[index_of(input)]) root_[root(index_of(input))] = root(at);
      }
    }
    for (size_t at = 0; at < graph.nodes.size(); ++at) {
      if (is_member_[at] && !is_view(graph.nodes[at])) add_to(prices_[root(at)], graph.nodes[at]);
    }
  }

  bool moves(size_t at) {
    if (!is_member_[at] || is_view(graph_.nodes[at])) return false;
    const Price& price = prices_[root(at)];
    return price.host_ns < price.device_ns + (price.reads_host ? round_trip_ns() : 0);
  }

 private:
  struct Price {
    double host_ns = 0;
    double device_ns = 0;
    bool reads_host = false;
  };

  static bool is_call(const Node& node) { return std::holds_alternative<primitive::HostOp>(node.primitive); }
  static int64_t bytes_of(const Node& node) { return element_count(node.type.shape) * size_bytes(node.type.format); }

  size_t root(size_t at) {
    while (root_[at] != at) at = root_[at] = root_[root_[at]];
    return at;
  }

  double launch_ns() const {
    return startup_ns(target_, CommandKind::NeuralDma) + startup_ns(target_, CommandKind::Engines);
  }
  double round_trip_ns() const {
    return 2 * (startup_ns(target_, CommandKind::ExternalHdma) + startup_ns(target_, CommandKind::TaskDma)) +
           launch_ns();
  }

  // With the way over for each operand that the device makes.
  double time_on_host_ns(const Node& node, const primitive::HostOp& call) const {
    HostOp work{.operations = signature_of(graph_, call, node.inputs).operations};
    work.outputs.push_back({0, node.type.format, View::dense(node.type.shape)});
    double time_ns = startup_ns(target_, CommandKind::Host);
    for (const ValueId input : node.inputs) {
      const Node& source = graph_[behind_views(graph_, input)];
      work.inputs.push_back({0, source.type.format, View::dense(graph_[input].type.shape)});
      if (!source.inputs.empty() && !is_call(source)) {
        time_ns += link_ns(target_, LinkKind::Host, real(bytes_of(graph_[input])));
      }
    }
    return time_ns + host_ns(target_, work);
  }

  bool is_small(const Node& node) const {
    const auto is_huge = [&](ValueId input) { return bytes_of(graph_[input]) > host::kMaxElements; };
    const std::optional<primitive::HostOp> call = as_host_call(node);
    return call && bytes_of(node) <= host::kMaxElements && std::ranges::none_of(node.inputs, is_huge) &&
           time_on_host_ns(node, *call) < round_trip_ns();
  }

  // On the device, elementwise work is fused into its neighbours, and takes no command of its own.
  void add_to(Price& price, const Node& node) const {
    price.host_ns += time_on_host_ns(node, as_host_call(node).value());
    if (!std::holds_alternative<primitive::Elementwise>(node.primitive)) {
      price.device_ns += launch_ns() * static_cast<double>(node.inputs.size());
    }
    if (std::holds_alternative<primitive::Gather>(node.primitive)) {
      price.device_ns += gather_program_ns(target_, element_count(graph_[node.inputs[1]].type.shape)) +
                         startup_ns(target_, CommandKind::TaskDma);
    }
    for (const ValueId input : node.inputs) price.reads_host |= is_call(graph_[behind_views(graph_, input)]);
  }

  const Graph& graph_;
  const Target& target_;
  std::vector<bool> is_member_;
  std::vector<size_t> root_;
  std::map<size_t, Price> prices_;  // by root
};

primitive::HostOp pad_on_host(const Graph& graph, const Node& node, const primitive::Pad& pad) {
  const auto fill = std::bit_cast<uint64_t>(pad.fill);
  Shape numbers{static_cast<int64_t>(fill >> 32), static_cast<uint32_t>(fill)};
  for (size_t axis = 0; axis < pad.before.size(); ++axis) {
    const int64_t added = node.type.shape[axis] - graph[node.inputs[0]].type.shape[axis];
    numbers.insert(numbers.end(), {pad.before[axis], added - pad.before[axis]});
  }
  return {"pad", {numbers.begin(), numbers.end()}};
}

// The engines lack float64, so the host computes it for as long as it has all its digits. What the device has rounded,
// in a product or as a state, has nothing left to gain.
void keep_doubles_on_host(Graph& graph) {
  std::vector<bool> is_rounded(graph.nodes.size());
  const auto is_double = [](const Node& node) { return node.type.format == Format::F64; };
  const auto fits = [](const Node& node) {
    return element_count(node.type.shape) <= host::kMaxElements && node.type.format != Format::F8;
  };
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    Node& node = graph.nodes[at];
    if (is_any_of<primitive::Input, primitive::Literal, primitive::HostOp>(node)) continue;
    const auto any_input = [&](const auto& holds) { return std::ranges::any_of(node.inputs, holds); };
    if (!is_double(node) && !any_input([&](ValueId input) { return is_double(graph[input]); })) continue;
    const bool reads_rounded = any_input([&](ValueId input) { return is_rounded[index_of(input)]; });
    const auto* pad = as<primitive::Pad>(node);
    const auto call = pad != nullptr ? pad_on_host(graph, node, *pad) : as_host_call(node);
    if (call && !reads_rounded && fits(node) && !any_input([&](ValueId input) { return !fits(graph[input]); })) {
      node.primitive = *call;
    } else {
      is_rounded[at] = is_double(node) && (reads_rounded || !is_view(node));
    }
  }
}

}  // namespace

Graph place_on_host(Graph graph, HostUse use, const Target& target) {
  if (!target.has_host) use = HostUse::Never;
  if (use == HostUse::Never) {
    refuse_host_ops(graph, target);
  } else {
    keep_doubles_on_host(graph);
  }
  if (use != HostUse::Faster) return graph;
  Graph placed = graph;
  Tails tails(graph, target);
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    if (tails.moves(at)) placed.nodes[at].primitive = as_host_call(graph.nodes[at]).value();
  }
  return placed;
}

}  // namespace tilecast
