#include "compiler/split/cut_cost.h"

#include <algorithm>
#include <array>

#include "compiler/ir/piece_graph.h"
#include "compiler/ir/reduction.h"
#include "compute_library/tile_search.h"
#include "graph/value.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

struct Fetches {
  double count = 1;
  double patches = 1;  // a short one at the end of an axis counts in part
};

// Consecutive pieces share an operand's copy for as long as the axes that it uses stand still. One that `stays`
// is never fetched twice.
Fetches fetches_of(const Access& access, const Shape& extents, const Shape& part, const Shape& order, bool stays) {
  Fetches each_piece;
  Fetches fetches;
  for (int64_t axis : order) {
    if (part[axis] == extents[axis]) continue;
    const auto count = real(ceil_div(extents[axis], part[axis]));
    const bool is_used = access.uses(static_cast<int>(axis));
    if (stays && !is_used) continue;
    each_piece.count *= count;
    each_piece.patches *= is_used ? real(extents[axis]) / real(part[axis]) : count;
    if (is_used) fetches = each_piece;
  }
  return fetches;
}

}  // namespace

CutCost::CutCost(const Kernel& kernel, const CutLimits& limits, const Target& target)
    : kernel_(kernel),
      limits_(limits),
      target_(target),
      weights_stay_(preloaded_bytes(kernel, kernel.extents) <= preload_limit_bytes(target)),
      orders_(2, axis_range(0, kernel.rank())) {
  std::reverse(orders_[1].begin(), orders_[1].begin() + kernel.parallel_axes);
}

double CutCost::pieces(const Shape& part) const {
  double pieces = 1;
  for (int axis = 0; axis < kernel_.rank(); ++axis) pieces *= real(ceil_div(kernel_.extents[axis], part[axis]));
  return pieces;
}

bool CutCost::cuts_sums(const Shape& part) const {
  return !std::equal(part.begin() + kernel_.parallel_axes, part.end(), kernel_.extents.begin() + kernel_.parallel_axes);
}

int64_t CutCost::partial_bytes(const Shape& part) const {
  if (!cuts_sums(part)) return 0;
  return element_count(partial_shape(kernel_, {part.begin(), part.begin() + kernel_.parallel_axes})) *
         size_bytes(kernel_.accumulator);
}

double CutCost::shared_excess(const Shape& part) const {
  int64_t bytes = partial_bytes(part);
  for (size_t at = 0; at < kernel_.operands(); ++at) {
    if (limits_.staged[at]) bytes += 2 * kernel_.operand(at).patch_bytes(part);
  }
  return real(bytes) / real(std::max<int64_t>(limits_.staging_bytes, 1));
}

double CutCost::moved_bytes(const Access& access, const Shape& part) const {
  const auto adjacent = std::ranges::find(access.dims, 1, &Dim::stride);
  const int64_t run = (adjacent == access.dims.end() ? 1 : adjacent->span(part)) * size_bytes(access.format);
  const bool is_whole = adjacent != access.dims.end() && adjacent->span(part) >= adjacent->size;
  return real(is_whole ? access.patch_bytes(part)
                       : burst_bytes(access.patch_bytes(part) / run, run, target_.dram.burst_bytes));
}

double CutCost::time_ns(const Shape& part, const Shape& order, double engines_ns) const {
  // A queue's start-ups overlap the bytes of the other queues, but not its own.
  enum Queue : uint8_t { kWeights, kFetch, kWriteBack, kQueues };
  std::array<double, kQueues> commands{};
  std::array<double, kQueues> moving_ns{};
  double exposed_ns = 0;
  double host_ns = 0;
  for (size_t at = 0; at < kernel_.operands(); ++at) {
    const Access& access = kernel_.operand(at);
    if (limits_.crosses_host[at]) {
      const int64_t bytes = access.patch_bytes(kernel_.extents);
      const auto instalment = real(std::min(std::max(access.patch_bytes(part), kLeastInstalmentBytes), bytes));
      exposed_ns += link_ns(target_, LinkKind::Host, instalment) + link_ns(target_, LinkKind::Dram, instalment);
      host_ns = std::max(host_ns, link_ns(target_, LinkKind::Host, real(bytes)));
    }
    if (!limits_.staged[at] && !access.preloaded) continue;
    const Queue queue = access.preloaded ? kWeights : at < kernel_.inputs.size() ? kFetch : kWriteBack;
    const double once_ns = link_ns(target_, LinkKind::Dram, moved_bytes(access, part));
    const Fetches fetches = fetches_of(access, kernel_.extents, part, order, access.preloaded && weights_stay_);
    commands.at(queue) = std::max(commands.at(queue), fetches.count);
    moving_ns.at(queue) += once_ns * fetches.patches;
    if (limits_.staged[at] || limits_.weights_are_late) exposed_ns += once_ns;
  }
  const double startup = startup_ns(target_, CommandKind::TaskDma);
  const double dram_ns = moving_ns[kWeights] + moving_ns[kFetch] + moving_ns[kWriteBack];
  double busiest_ns = std::max(dram_ns, host_ns);
  for (size_t queue = 0; queue < kQueues; ++queue) {
    busiest_ns = std::max(busiest_ns, moving_ns.at(queue) + (commands.at(queue) - 1) * startup);
  }
  const double count = pieces(part);
  return std::max(engines_ns + exposed_ns, busiest_ns + (exposed_ns > 0 ? engines_ns / count : 0)) +
         traffic_price_ns(dram_ns + count * startup);
}

Trial CutCost::with_transfers(const Shape& part, double engines_ns) const {
  const double forwards_ns = time_ns(part, orders_[0], engines_ns);
  const double backwards_ns = time_ns(part, orders_[1], engines_ns);
  return {
      {part, orders_[backwards_ns < forwards_ns ? 1 : 0]}, std::min(forwards_ns, backwards_ns), shared_excess(part)};
}

}  // namespace tilecast
