#include "compiler/partition/sorted_rows.h"

#include <algorithm>
#include <iterator>

namespace tilecast {
namespace {

// Such as a weighing, and then a rounding to codes.
constexpr int kMostVectorOps = 3;

bool has_core(const Op& op, Core core) { return op.kernel() != nullptr && op.kernel()->core == core; }

class Chains {
 public:
  using Place = std::vector<Op>::const_iterator;

  explicit Chains(const OpGraph& graph) : graph_(graph) {}

  bool reaches_experts(Place op, int hops) const {
    const TensorId result = op->outputs[0];
    const auto reader = std::find_if(op + 1, graph_.ops.end(),
                                     [&](const Op& each) { return std::ranges::count(each.inputs, result) > 0; });
    if (reader == graph_.ops.end() || reader->kernel() == nullptr) return false;
    if (reader->kernel()->routing) return reader->inputs[0] == result;
    return hops > 0 && has_core(*reader, Core::None) && reaches_experts(reader, hops - 1);
  }

  bool follows_gather(Place op, int hops) const {
    if (has_core(*op, Core::Gather)) return true;
    if (hops == 0 || !has_core(*op, Core::None)) return false;
    return std::ranges::any_of(op->inputs, [&](TensorId input) {
      if (element_count(graph_[input].shape) != element_count(graph_[op->outputs[0]].shape)) return false;
      const auto writer = std::find_if(std::make_reverse_iterator(op), graph_.ops.rend(),
                                       [&](const Op& each) { return std::ranges::count(each.outputs, input) > 0; });
      return writer != graph_.ops.rend() && follows_gather(std::prev(writer.base()), hops - 1);
    });
  }

 private:
  const OpGraph& graph_;
};

}  // namespace

bool makes_sorted_rows(const OpGraph& graph, const Op& op) {
  if (!has_core(op, Core::Gather) && !has_core(op, Core::None)) return false;
  const Chains chains(graph);
  const auto place = graph.ops.begin() + (&op - graph.ops.data());
  return chains.reaches_experts(place, kMostVectorOps) && chains.follows_gather(place, kMostVectorOps);
}

}  // namespace tilecast
