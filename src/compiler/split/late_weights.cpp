#include "compiler/split/late_weights.h"

#include <algorithm>
#include <vector>

#include "compute_library/tile_search.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr double kWorthwhileLoss = 1.02;

}  // namespace

void find_late_weights(const OpGraph& graph, const ChipletOps& chiplet, ComputeLibrary& library,
                       std::set<TensorId>& results) {
  struct Times {
    TensorId result{};
    double arrival_ns = 0;  // of its last weights
    double engines_ns = 0;
  };
  std::vector<Times> ops;
  std::set<TensorId> fetched;
  double arrival_ns = 0;
  double left_ns = 0;
  for (const size_t index : chiplet.ops) {
    const Op& op = graph.ops[index];
    const Kernel* kernel = op.kernel();
    if (kernel == nullptr || !kernel->runs_on_engines()) continue;
    // How long these take is known only at run time.
    if (kernel->routing || kernel->paging) return;
    if (op.macs > 0 && op.inputs.size() > 1 && fetched.insert(op.inputs[1]).second) {
      arrival_ns += link_ns(library.target(), LinkKind::Dram, real(preloaded_bytes(*kernel, kernel->extents)));
    }
    left_ns += ops.emplace_back(Times{op.outputs[0], arrival_ns, library.spread(*kernel).time_ns}).engines_ns;
  }
  // The call's end, if each op could end as its last weights arrive; and if one waits for them all.
  double least_ns = left_ns;
  std::vector<double> waiting_ns;
  for (const Times& op : ops) {
    waiting_ns.push_back(op.arrival_ns + left_ns);
    left_ns -= op.engines_ns;
    least_ns = std::max(least_ns, op.arrival_ns + left_ns);
  }
  for (size_t at = 0; at < ops.size(); ++at) {
    if (waiting_ns[at] > kWorthwhileLoss * least_ns) results.insert(ops[at].result);
  }
}

}  // namespace tilecast
