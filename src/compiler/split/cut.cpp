#include "compiler/split/cut.h"

#include <algorithm>
#include <utility>

#include "compiler/split/cut_cost.h"
#include "compiler/split/product_cuts.h"
#include "compute_library/programs.h"
#include "compute_library/tile_cost.h"
#include "compute_library/tile_search.h"
#include "graph/value.h"
#include "isa/cost.h"

namespace tilecast {
namespace {

constexpr double kWorthwhileGain = 0.98;

class Cutter {
 public:
  Cutter(const Kernel& kernel, const CutLimits& limits, ComputeLibrary& library)
      : kernel_(kernel),
        limits_(limits),
        library_(library),
        target_(library.target()),
        cost_(kernel, limits, target_) {}

  Cut run() {
    const Trial whole = trial(kernel_.extents);
    const bool may_gain = whole.excess > 1 || limits_.weights_are_late ||
                          std::ranges::count(limits_.staged, true) + std::ranges::count(limits_.crosses_host, true) > 0;
    if (!ProductCuts::suits(kernel_)) return may_gain ? descend(whole).cut : whole.cut;
    const ProductCuts products(kernel_, cost_, library_);
    if (may_gain) return products.improve(descend(whole));
    return products.is_cramped() ? products.improve(whole) : whole.cut;
  }

  double excess_of(const Shape& part) { return trial(part).excess; }

 private:
  // Cuts one axis at a time, until a piece fits and a finer one is no faster.
  Trial descend(Trial current) {
    const TileCostModel model(target_, kernel_);
    // A cut that brings the piece no nearer to fitting comes last, however little it costs.
    const auto rank = [&](const Trial& tried) {
      const bool is_idle = !kernel_.paging && current.excess > 1 && tried.excess >= current.excess;
      return std::pair(tried.cut.part.empty() || is_idle, tried.merit());
    };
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
          if (Trial tried = trial(part); rank(tried) < rank(best)) best = std::move(tried);
        }
      }
      if (best.cut.part.empty() || (current.excess <= 1 && best.merit() >= current.merit() * kWorthwhileGain)) {
        return kernel_.paging ? current : undo_needless_cuts(std::move(current), model);
      }
      current = std::move(best);
    }
  }

  // A later cut may have made room enough by itself.
  Trial undo_needless_cuts(Trial current, const TileCostModel& model) {
    for (int axis = 0; axis < kernel_.rank() && current.excess <= 1; ++axis) {
      Shape part = current.cut.part;
      const int64_t finest = part[axis];
      for (part[axis] = kernel_.extents[axis]; part[axis] > finest;) {
        Trial tried = trial(part);
        if (tried.excess <= 1 && tried.time_ns < kWorthwhileGain * current.time_ns) current = std::move(tried);
        part[axis] = finer_sizes(kernel_.extents[axis], part[axis], model.alignment(axis)).front();
      }
    }
    return current;
  }

  // Most sequences are far shorter than they may be. Cut along the keys, they fill a few pieces and skip the rest.
  bool waits_for_keys(int axis, const Shape& part, const TileCostModel& model) const {
    using namespace attention;
    return kernel_.paging && part[kSequences] > 1 && axis != kKeys && part[kKeys] > model.alignment(kKeys);
  }

  Trial trial(const Shape& part) {
    const Kernel piece = restricted(kernel_, Box::whole(part));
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
      piece_ns += real(cost_.partial_bytes(part)) / real(spread.engines) / port_bytes_per_ns(target_, spread.engines);
    }
    Trial trial = cost_.with_transfers(part, cost_.pieces(part) * piece_ns);
    trial.excess = std::max(trial.excess, excess);
    return trial;
  }

  const Kernel& kernel_;
  const CutLimits& limits_;
  ComputeLibrary& library_;
  const Target& target_;
  CutCost cost_;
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
