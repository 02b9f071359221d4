#include "compiler/split/cut.h"

#include <algorithm>
#include <limits>

#include "compiler/ir/reduction.h"
#include "compute_library/programs.h"
#include "compute_library/tile_cost.h"
#include "compute_library/tile_search.h"
#include "graph/value.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr double kWorthwhileGain = 0.98;

struct Trial {
  Cut cut;
  double time_ns = std::numeric_limits<double>::infinity();
  double excess = 1;  // above 1, a piece overfills some memory by this factor

  double merit() const { return time_ns * std::max(excess, 1.0); }
};

class Cutter {
 public:
  Cutter(const Kernel& kernel, const CutLimits& limits, ComputeLibrary& library)
      : kernel_(kernel), limits_(limits), library_(library), target_(library.target()) {
    orders_.assign(2, axis_range(0, kernel.rank()));
    std::reverse(orders_[1].begin(), orders_[1].begin() + kernel.parallel_axes);
  }

  Cut run() {
    Trial current = trial(kernel_.extents);
    const bool may_gain = limits_.weights_are_late || std::ranges::find(limits_.staged, true) != limits_.staged.end();
    if (current.excess <= 1 && !may_gain) return current.cut;
    const TileCostModel model(target_, kernel_);
    while (true) {
      Trial best;
      for (int axis = 0; axis < kernel_.rank(); ++axis) {
        if (!kernel_.can_cut(axis) || waits_for_keys(axis, current.cut.part, model)) continue;
        Shape part = current.cut.part;
        const int64_t size = part[axis];
        // Cutting the last parallel axis should leave every engine a whole share of it.
        const int64_t all_engines = model.alignment(axis) * target_.engines();
        const bool is_wide = axis < kernel_.parallel_axes && size > all_engines;
        for (int64_t finer : finer_sizes(kernel_.extents[axis], size, is_wide ? all_engines : model.alignment(axis))) {
          part[axis] = finer;
          if (Trial tried = trial(part); tried.merit() < best.merit()) best = std::move(tried);
        }
      }
      if (best.cut.part.empty() || (current.excess <= 1 && best.merit() >= current.merit() * kWorthwhileGain)) {
        return current.cut;
      }
      current = std::move(best);
    }
  }

  double excess_of(const Shape& part) { return trial(part).excess; }

 private:
  // Most sequences are far shorter than they may be. Cut along the keys, they fill a few pieces and skip the rest.
  bool waits_for_keys(int axis, const Shape& part, const TileCostModel& model) const {
    using namespace attention;
    return kernel_.paging && part[kSequences] > 1 && axis != kKeys && part[kKeys] > model.alignment(kKeys);
  }

  // Consecutive pieces share an operand's copy for as long as the axes that it uses stand still.
  double fetches(const Access& access, const Shape& part, const Shape& order) const {
    double pieces = 1;
    double fetches = 1;
    for (int64_t axis : order) {
      const int64_t count = ceil_div(kernel_.extents[axis], part[axis]);
      pieces *= real(count);
      if (count > 1 && access.uses(static_cast<int>(axis))) fetches = pieces;
    }
    return fetches;
  }

  double moved_bytes(const Access& access, const Shape& part) const {
    const auto adjacent = std::ranges::find(access.dims, 1, &Dim::stride);
    const int64_t run = (adjacent == access.dims.end() ? 1 : adjacent->span(part)) * size_bytes(access.format);
    const bool is_whole = adjacent != access.dims.end() && adjacent->span(part) >= adjacent->size;
    return real(is_whole ? access.patch_bytes(part)
                         : burst_bytes(access.patch_bytes(part) / run, run, target_.dram.burst_bytes));
  }

  Trial trial(const Shape& part) {
    const Kernel piece = restricted(kernel_, Box::whole(part));
    double pieces = 1;
    for (int axis = 0; axis < kernel_.rank(); ++axis) pieces *= real(ceil_div(kernel_.extents[axis], part[axis]));

    int64_t shared_bytes = 0;
    for (size_t at = 0; at < kernel_.operands(); ++at) {
      if (limits_.staged[at]) shared_bytes += 2 * kernel_.operand(at).patch_bytes(part);
    }
    double piece_ns = 0;
    double excess = 0;
    if (!kernel_.runs_on_engines()) {
      const int64_t indices = piece.inputs[1].dims[0].size;
      piece_ns = gather_program_ns(target_, indices) + startup_ns(target_, CommandKind::TaskDma);
      excess = real(4 * indices * int64_t{sizeof(int64_t)}) / real(target_.control_bytes());
    } else {
      const Spread& spread = library_.spread(piece);
      piece_ns = spread.time_ns;
      excess = real(spread.preloaded_bytes) / real(piece_limit_bytes(target_, piece));
      if (piece.paging) {
        const int64_t keys = part[attention::kKeys];
        const int64_t words = part[attention::kSequences] * (keys / piece.paging->granule_rows(keys) + 1);
        excess = real(8 * words * int64_t{sizeof(int64_t)}) / real(target_.control_bytes());
      }
      if (!std::equal(part.begin() + kernel_.parallel_axes, part.end(),
                      kernel_.extents.begin() + kernel_.parallel_axes)) {
        const int64_t partial =
            element_count(partial_shape(piece, piece.parallel_extents())) * size_bytes(piece.accumulator);
        shared_bytes += partial;
        piece_ns += real(partial) / real(spread.engines) / port_bytes_per_ns(target_, spread.engines);
      }
    }
    Trial best{.excess = std::max(excess, real(shared_bytes) / real(std::max<int64_t>(limits_.staging_bytes, 1)))};
    for (const Shape& order : orders_) {
      double dram_ns = 0;
      double exposed_ns = 0;
      for (size_t at = 0; at < kernel_.operands(); ++at) {
        const Access& access = kernel_.operand(at);
        if (!limits_.staged[at] && !access.preloaded) continue;
        const double once_ns = link_ns(target_, LinkKind::Dram, moved_bytes(access, part));
        dram_ns += once_ns * fetches(access, part, order);
        if (limits_.staged[at] || limits_.weights_are_late) exposed_ns += once_ns;
      }
      const double time_ns = std::max(pieces * piece_ns + exposed_ns, dram_ns + (exposed_ns > 0 ? piece_ns : 0)) +
                             traffic_price_ns(dram_ns + pieces * startup_ns(target_, CommandKind::TaskDma));
      if (time_ns >= best.time_ns) continue;
      best.time_ns = time_ns;
      best.cut = {part, order};
    }
    return best;
  }

  const Kernel& kernel_;
  const CutLimits& limits_;
  ComputeLibrary& library_;
  const Target& target_;
  std::vector<Shape> orders_;
};

}  // namespace

Cut choose_cut(const Kernel& kernel, const CutLimits& limits, ComputeLibrary& library) {
  return Cutter(kernel, limits, library).run();
}

double excess_of(const Kernel& kernel, const Shape& part, const CutLimits& limits, ComputeLibrary& library) {
  return Cutter(kernel, limits, library).excess_of(part);
}

std::vector<Box> boxes_of(const Shape& extents, const Cut& cut) {
  std::vector<Box> boxes = cover(permuted(extents, cut.order), permuted(cut.part, cut.order));
  const Shape back = inverse_order(cut.order);
  for (Box& box : boxes) box = {permuted(box.begin, back), permuted(box.extents, back)};
  return boxes;
}

}  // namespace tilecast
