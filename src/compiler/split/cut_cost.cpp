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
  double served = 1;   // the pieces that cannot start before the last fetch has ended
};

// Consecutive pieces share an operand's copy for as long as the axes that it uses stand still. One that `stays`
// is never fetched twice.
Fetches fetches_of(const Access& access, const Shape& extents, const Shape& part, const Shape& order, bool stays) {
  Fetches each_piece;
  Fetches fetches;
  double served = 1;
  for (int64_t axis : order) {
    if (part[axis] == extents[axis]) continue;
    const auto count = real(ceil_div(extents[axis], part[axis]));
    const bool is_used = access.uses(static_cast<int>(axis));
    served = is_used ? (stays ? (served - 1) * count + 1 : 1) : served * count;
    if (stays && !is_used) continue;
    each_piece.count *= count;
    each_piece.patches *= is_used ? real(extents[axis]) / real(part[axis]) : count;
    if (is_used) fetches = each_piece;
  }
  fetches.served = served;
  return fetches;
}

// Of a transfer that nothing but its own piece can hide: a thin slice, what the piece is too short for, and more
// commands.
double left_by_instalments_ns(const Target& target, double transfer_ns, double piece_ns) {
  constexpr double kThinSlice = 1.0 / 8;
  const double command_ns =
      startup_ns(target, CommandKind::Engines) + startup_ns(target, CommandKind::TaskDma) + 2 * fill_ns(target);
  return std::min(transfer_ns, std::max(kThinSlice * transfer_ns, transfer_ns - piece_ns * 3 / 4) + 3 * command_ns);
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

// A product's first instalments pass its partial sums on, before it has a second result to stage.
bool CutCost::has_room_for_sums(const Shape& part) const {
  if (kernel_.core != Core::Mac) return true;
  const int64_t result_bytes = kernel_.output.patch_bytes(part);
  const int64_t sums_bytes = result_bytes / size_bytes(kernel_.output.format) * size_bytes(kernel_.accumulator);
  return shared_excess(part) + real(sums_bytes - (limits_.staged.back() ? result_bytes : 0)) /
                                   real(std::max<int64_t>(limits_.staging_bytes, 1)) <=
         1;
}

double CutCost::moved_bytes(const Access& access, const Shape& part) const {
  const auto adjacent = std::ranges::find(access.dims, 1, &Dim::stride);
  const int64_t run = (adjacent == access.dims.end() ? 1 : adjacent->span(part)) * size_bytes(access.format);
  const bool is_whole = adjacent != access.dims.end() && adjacent->span(part) >= adjacent->size;
  return real(is_whole ? access.patch_bytes(part)
                       : burst_bytes(access.patch_bytes(part) / run, run, target_.dram.burst_bytes));
}

double CutCost::time_ns(const Shape& part, const Shape& order, double engines_ns, double wasted_ns) const {
  // A queue's start-ups overlap the bytes of the other queues, but not its own.
  enum Queue : uint8_t { kWeights, kFetch, kWriteBack, kQueues };
  std::array<double, kQueues> commands{};
  std::array<double, kQueues> moving_ns{};
  std::array<double, kQueues> unhidden_ns{};
  double exposed_ns = 0;
  double host_ns = 0;
  double second_ns = 0;  // of the second piece's fetches
  const auto fastest =
      std::find_if(order.rbegin(), order.rend(), [&](int64_t axis) { return part[axis] < kernel_.extents[axis]; });
  double served = 0;  // by the last of the late weights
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
    double once_ns = link_ns(target_, LinkKind::Dram, moved_bytes(access, part));
    const bool is_factor = at < std::min<size_t>(kernel_.core_inputs, 2);
    if (access.preloaded && is_factor)
      once_ns = std::max(once_ns, link_ns(target_, LinkKind::Dram, real(access.patch_bytes(part))) + wasted_ns);
    const Fetches fetches = fetches_of(access, kernel_.extents, part, order, access.preloaded && weights_stay_);
    commands.at(queue) = std::max(commands.at(queue), fetches.count);
    moving_ns.at(queue) += once_ns * fetches.patches;
    if (limits_.staged[at] || limits_.weights_are_late) unhidden_ns.at(queue) += once_ns;
    if (queue != kWriteBack && fastest != order.rend() && access.uses(static_cast<int>(*fastest))) second_ns += once_ns;
    if (access.preloaded && is_factor && limits_.weights_are_late) served = fetches.served;
  }
  const double startup = startup_ns(target_, CommandKind::TaskDma);
  const double dram_ns = moving_ns[kWeights] + moving_ns[kFetch] + moving_ns[kWriteBack];
  double busiest_ns = std::max(dram_ns, host_ns);
  for (size_t queue = 0; queue < kQueues; ++queue) {
    busiest_ns = std::max(busiest_ns, moving_ns.at(queue) + (commands.at(queue) - 1) * startup);
  }
  const double count = pieces(part);
  const double head_ns = unhidden_ns[kWeights] + unhidden_ns[kFetch];
  const double tail_ns = unhidden_ns[kWriteBack];
  const bool is_head_cut = limits_.opens && has_room_for_sums(part);
  const double wait_for_second_ns = std::min(head_ns + second_ns - engines_ns / count, head_ns);
  exposed_ns += is_head_cut ? std::max(left_by_instalments_ns(target_, head_ns, engines_ns / count), wait_for_second_ns)
                            : head_ns;
  exposed_ns += limits_.closes ? left_by_instalments_ns(target_, tail_ns, engines_ns / count) : tail_ns;
  // When the last weights have come, and with them the other operands of the pieces before.
  const double weights_ns =
      moving_ns[kWeights] + std::max((commands[kWeights] - 1) * startup, moving_ns[kFetch] * (count - served) / count);
  return std::max({engines_ns + exposed_ns, busiest_ns + (exposed_ns > 0 ? engines_ns / count : 0),
                   weights_ns + served * engines_ns / count}) +
         traffic_price_ns(dram_ns + count * startup);
}

Trial CutCost::with_transfers(const Shape& part, double engines_ns, double wasted_ns) const {
  const double forwards_ns = time_ns(part, orders_[0], engines_ns, wasted_ns);
  const double backwards_ns = time_ns(part, orders_[1], engines_ns, wasted_ns);
  return {
      {part, orders_[backwards_ns < forwards_ns ? 1 : 0]}, std::min(forwards_ns, backwards_ns), shared_excess(part)};
}

}  // namespace tilecast
