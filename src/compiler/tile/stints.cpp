#include "compiler/tile/stints.h"

#include <algorithm>
#include <array>

#include "isa/cost.h"

namespace tilecast {

// The two queues of fetches share DRAM's rate equally, but neither gets more than one command ahead of the other.
double finish_ns(std::span<const Stint> stints, const Target& target) {
  const double startup = startup_ns(target, CommandKind::TaskDma);
  const double signal = signal_ns(target, {CommandKind::TaskDma}, {CommandKind::Engines});
  std::array<double, 2> moved_ns{};
  std::array<double, 2> started_ns{};
  double engines_ns = 0;
  double stored_ns = 0;
  const auto wait_for = [&](size_t queue, double own_ns, double others_ns) {
    if (own_ns == 0) return;
    moved_ns.at(queue) += own_ns;
    started_ns.at(queue) += startup;
    const double arrival_ns = started_ns.at(queue) + moved_ns.at(queue) + std::min(moved_ns.at(queue), others_ns);
    engines_ns = std::max(engines_ns, arrival_ns + signal);
  };
  Stint begun = stints.front();
  double stores_ns = 0;
  for (size_t at = 0; at < stints.size(); ++at) {
    const Stint& stint = stints[at];
    if (at + 1 < stints.size()) {
      begun.weights_ns += stints[at + 1].weights_ns;
      begun.fetch_ns += stints[at + 1].fetch_ns;
    }
    wait_for(0, stint.weights_ns, begun.fetch_ns);
    wait_for(1, stint.fetch_ns, begun.weights_ns);
    engines_ns += stint.engines_ns;
    stores_ns += stint.store_ns;
    if (stint.store_ns > 0) stored_ns = std::max(stored_ns, engines_ns) + startup + stint.store_ns;
  }
  return std::max({engines_ns, stored_ns, begun.weights_ns + begun.fetch_ns + stores_ns});
}

}  // namespace tilecast
