#include <fmt/ranges.h>

#include <array>

#include "graph/elements.h"
#include "graph/queries.h"
#include "support/overloaded.h"
#include "support/text.h"

namespace tilecast {
namespace {

constexpr int64_t kMaxPrintedElements = 4;
constexpr auto kPrimitiveNames = std::to_array<std::string_view>(
    {"input",  "literal", "",        "reshape", "transpose", "slice",  "broadcast",     "concat",
     "pad",    "gather",  "reduce_", "matmul",  "conv",      "pool_",  "attention",     "paged_attention",
     "unpack", "host",    "control", "scatter", "state",     "update", "grouped_matmul"});
static_assert(kPrimitiveNames.size() == std::variant_size_v<Primitive>);

std::string window_text(const SlidingWindow& window) {
  return fmt::format(" strides={} dilations={} pads_before={}", shape_text(window.strides),
                     shape_text(window.dilations), shape_text(window.pads_before));
}

std::string constant_text(const Constant& constant) {
  const Shape shape = compact_shape(constant);
  const Format format = constant.source->format;
  if (has_data(constant) && element_count(shape) <= kMaxPrintedElements) {
    const Constant part = leading_part(constant, shape);
    return is_float(format) ? fmt::format(" {{{:g}}}", fmt::join(read_floats(part), ", "))
                            : fmt::format(" {{{}}}", fmt::join(read_integers(part), ", "));
  }
  return fmt::format(" of {} {}{}{}", constant.source->elements, name_of(format), constant.scale ? ", scaled" : "",
                     has_data(constant) ? "" : ", no data");
}

std::string attributes_text(const Primitive& primitive) {
  using namespace primitive;
  return std::visit(
      Overloaded{
          [](const Literal& p) { return constant_text(p.constant); },
          [](const Transpose& p) { return " order=" + shape_text(p.order); },
          [](const Slice& p) { return fmt::format(" starts={} steps={}", shape_text(p.starts), shape_text(p.steps)); },
          [](const Concat& p) { return fmt::format(" axis={}", p.axis); },
          [](const Pad& p) { return fmt::format(" before={} fill={}", shape_text(p.before), p.fill); },
          [](const Gather& p) { return fmt::format(" axis={}", p.axis); },
          [](const Scatter& p) { return fmt::format(" axis={}", p.axis); },
          [](const State& p) { return fmt::format(" \"{}\"", printable(p.name)); },
          [](const Reduce& p) { return " axes=" + shape_text(p.axes); },
          [](const GroupedMatMul& p) {
            return fmt::format(" picks={}{}{}{}", p.picks, p.is_scaled ? " scaled" : "", p.is_biased ? " biased" : "",
                               p.banks > 1 ? fmt::format(" banks={}", p.banks) : "");
          },
          [](const Unpack& p) { return fmt::format(" {}", precision_name(p.codes)); },
          [](const Conv& p) { return fmt::format("{} groups={}", window_text(p.window), p.groups); },
          [](const Pool& p) { return " kernel=" + shape_text(p.kernel) + window_text(p.window); },
          [](const Attention& p) { return fmt::format(" scale={}", p.scale); },
          [](const PagedAttention& p) {
            return fmt::format(" scale={} soft_cap={} block_rows={}{}", p.scale, p.soft_cap, p.block_rows,
                               p.by_blocks ? " by_blocks" : "");
          },
          [](const HostOp& p) {
            return fmt::format(" {}[{}] result={}", p.name, fmt::join(p.attributes, ", "), p.result);
          },
          [](const Control& p) { return fmt::format(" {} result={}", p.is_loop() ? "loop" : "branch", p.result); },
          [](const auto& /*other*/) { return std::string(); },
      },
      primitive);
}

std::string node_text(const Graph& graph, const Node& node) {
  std::string text = name_of(node.primitive);
  for (size_t at = 0; at < node.inputs.size(); ++at) {
    text += fmt::format("{}%{}", at == 0 ? "(" : ", ", index_of(node.inputs[at]));
  }
  if (!node.inputs.empty()) text += ")";
  text += attributes_text(node.primitive);
  for (size_t at = 0; at < node.layers.size(); ++at) {
    text += (at == 0 ? "  # " : ", ") + printable(graph.layer_names[node.layers[at]]);
  }
  return text;
}

}  // namespace

std::string to_text(const TensorType& type) {
  return fmt::format("{}{}", name_of(type.format), shape_text(type.shape));
}

std::string name_of(const Primitive& primitive) {
  std::string name(kPrimitiveNames[primitive.index()]);
  std::visit(
      [&](const auto& p) {
        if constexpr (requires { p.op; }) name += info_of(p.op).name;
      },
      primitive);
  return name;
}

std::string to_text(const Primitive& primitive) { return name_of(primitive) + attributes_text(primitive); }

std::string to_text(const Graph& graph) {
  std::string text;
  for (const Graph::Port& port : graph.inputs) {
    text += fmt::format("input \"{}\" = %{}\n", printable(port.name), index_of(port.value));
  }
  for (size_t at = 0; at < graph.nodes.size(); ++at) {
    text += fmt::format("%{}: {} = {}\n", at, to_text(graph.nodes[at].type), node_text(graph, graph.nodes[at]));
  }
  for (const Graph::Port& port : graph.outputs) {
    text += fmt::format("output \"{}\" = %{}\n", printable(port.name), index_of(port.value));
  }
  return text;
}

}  // namespace tilecast
